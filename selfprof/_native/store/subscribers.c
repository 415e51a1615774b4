#include "store/subscribers.h"

#include <stdlib.h>
#include <string.h>

#include "store/frames.h"
#include "store/requests.h"

enum {
    MAX_WAITING_ROWS = 1 << 14, /* for the labels of their requests; older ones go without */
    MAX_SPLIT_ROWS = 1 << 16,   /* while so many are pending, a long wait stays in one row */
};

#define IDLE_WRITE_EVERY (900 * MILLISECOND)
#define MAX_SPAN SECOND /* of a row of a spool; a reader looks only this far beyond a slice */

static struct subscriber *first;

#define FOR_EACH_SUBSCRIBER(it) for (struct subscriber *it = first; it; it = it->next)

struct subscriber *subscribers_add(const struct sp_needs *needs) {
    static uint32_t last_number;
    struct subscriber *added = frames_prepare() ? malloc(sizeof *added) : NULL;
    if (!added)
        return NULL;
    enum sp_value measure = needs->values >> SP_WALL & 1 ? SP_WALL : SP_WEIGHT;
    struct meters now = meters_read(needs->event);
    *added = (struct subscriber){
        .next = first,
        .number = ++last_number,
        .needs = *needs,
        .description.values = needs->values,
        .meters = now,
        .window.start_ns = now.time_ns,
        .totals = totals_make(needs->max_bytes, measure),
        .earlier = totals_make(needs->max_earlier_bytes, measure),
        .earlier_window.start_ns = now.time_ns,
        .allocations = totals_make(needs->max_bytes, SP_ALLOC_SPACE),
        .earlier_allocations = totals_make(needs->max_earlier_bytes, SP_ALLOC_SPACE),
        .stream.allocated = totals_make(needs->max_earlier_bytes, SP_ALLOC_SPACE),
        .stream.file = {.descriptor = -1, .max_bytes = needs->max_bytes},
    };
    memory_account_begin(&added->memory, needs->values >> SP_INUSE_SPACE & 1,
                         needs->form == SP_STREAM);
    return first = added;
}

struct subscriber *subscribers_find(uint32_t number) {
    FOR_EACH_SUBSCRIBER (it)
        if (it->number == number)
            return it;
    return NULL;
}

void subscribers_remove(struct subscriber *removed) {
    struct subscriber **link = &first;
    while (*link != removed)
        link = &(*link)->next;
    *link = removed->next;
    buffer_free(&removed->description.preamble);
    buffer_free(&removed->description.labels);
    buffer_free(&removed->pending);
    totals_clear(&removed->totals);
    totals_clear(&removed->earlier);
    totals_clear(&removed->allocations);
    totals_clear(&removed->earlier_allocations);
    memory_account_free(&removed->memory);
    stream_free(&removed->stream);
    by_request_clear(&removed->by_request);
    free(removed);
    if (!first) {
        requests_clear();
        live_clear();
        rows_clear();
    }
}

void subscribers_remove_all(void) {
    while (first)
        subscribers_remove(first);
}

bool subscribers_exist(void) {
    return first != NULL;
}

bool subscribers_include_stream(void) {
    FOR_EACH_SUBSCRIBER (it)
        if (it->stream.attached)
            return true;
    return false;
}

/* A wait loses the part that came before the subscriber's interval. For a stream it is split into
 * rows of MAX_SPAN, within a bound: the process may have been frozen for days. */
static void receive_wait(struct subscriber *it, struct row row) {
    int64_t since = it->needs.form == SP_TOTALS ? it->window.start_ns : it->earlier_window.start_ns;
    int64_t start = row.time_ns - row.values[SP_WALL];
    start = start > since ? start : since;
    while (row.time_ns > start) {
        bool splits = it->needs.form == SP_STREAM && row.time_ns - start > MAX_SPAN &&
                      COUNT(struct row, &it->pending) < MAX_SPLIT_ROWS;
        row.values[SP_WALL] = splits ? MAX_SPAN : row.time_ns - start;
        buffer_put(&it->pending, &row, sizeof row);
        row.time_ns -= row.values[SP_WALL];
        row.values[SP_SAMPLES] = 0;
    }
}

void subscribers_receive(const struct row *row, enum audience audience) {
    bool is_count = row_is_marker(row, MARKER_REQUESTS);
    FOR_EACH_SUBSCRIBER (it) {
        if (it->closed || !(is_count || row_has_any(row, it->needs.values)) ||
            (audience != EVERYONE && it->needs.pools != (audience == WITH_POOLS)))
            continue;
        if (row->is_wait)
            receive_wait(it, *row);
        else
            buffer_put(&it->pending, row, sizeof *row);
    }
}

/* Rows wait for their requests' labels, so that those of one endpoint add up. */
static void add_up(struct subscriber *it, size_t may_wait) {
    struct row *rows = ITEMS(struct row, &it->pending);
    size_t count = COUNT(struct row, &it->pending), waiting = 0;
    for (size_t i = 0; i < count; i++) {
        if (it->needs.form == SP_BY_REQUEST)
            by_request_add(&it->by_request, &it->totals, &rows[i]);
        else if (requests_label(&rows[i]) || count - i > may_wait)
            totals_add(rows[i].values[SP_ALLOC_SPACE] ? &it->allocations : &it->totals, &rows[i]);
        else
            rows[waiting++] = rows[i];
    }
    it->pending.size = waiting * sizeof *rows;
    by_request_expire(&it->by_request);
}

void subscribers_add_up(void) {
    FOR_EACH_SUBSCRIBER (it) {
        if (it->needs.form == SP_TOTALS)
            memory_account_tend(&it->memory);
        if (it->needs.form != SP_STREAM)
            add_up(it, MAX_WAITING_ROWS);
        else if (!it->stream.attached && COUNT(struct row, &it->pending) > MAX_WAITING_ROWS)
            buffer_empty(&it->pending); /* its file could not be opened */
    }
}

static void extend_window(struct subscriber *it) {
    if (!it->closed)
        window_extend(&it->window, &it->meters, it->needs.event, &it->pending);
}

static void write_window(struct subscriber *it, bool last) {
    extend_window(it);
    if (stream_write(&it->stream, &it->description, &it->window, &it->pending, &it->memory, last))
        it->window = window_after(&it->window);
}

void subscribers_write(int64_t now, bool even_if_idle) {
    FOR_EACH_SUBSCRIBER (it) {
        bool has_news =
            (it->pending.size || live_has_changed(&it->memory.written)) && !it->stream.failing;
        if (it->stream.attached &&
            (has_news || even_if_idle || now - it->meters.time_ns > IDLE_WRITE_EVERY))
            write_window(it, false);
    }
}

bool subscribers_want_names(void) {
    bool any = false;
    FOR_EACH_SUBSCRIBER (it)
        any |= stream_wants_names(&it->stream);
    return any;
}

void subscribers_sweep(void) {
    if (!rows_want_sweep())
        return;
    requests_mark();
    live_mark();
    FOR_EACH_SUBSCRIBER (it) {
        for (size_t i = 0; i < COUNT(struct row, &it->pending); i++)
            row_mark(&ITEMS(struct row, &it->pending)[i]);
        totals_mark(&it->totals);
        totals_mark(&it->earlier);
        totals_mark(&it->allocations);
        totals_mark(&it->earlier_allocations);
        totals_mark(&it->stream.allocated);
        memory_account_mark(&it->memory);
        by_request_mark(&it->by_request);
        label_cap_forget_ids(&it->stream.cap);
    }
    if (rows_sweep())
        return;
    FOR_EACH_SUBSCRIBER (it) { /* the program makes new code without end */
        totals_thin(&it->totals);
        totals_thin(&it->earlier);
        totals_thin(&it->allocations);
        totals_thin(&it->earlier_allocations);
        totals_thin(&it->stream.allocated);
    }
}

void subscriber_close(struct subscriber *it) {
    if (it->stream.attached) {
        write_window(it, true);
        stream_end(&it->stream);
    } else {
        extend_window(it);
    }
    memory_account_close(&it->memory, it->needs.form == SP_TOTALS ? &it->allocations.cap : NULL);
    it->closed = true;
}

static struct window joined(const struct window *a, const struct window *b) {
    return (struct window){a->start_ns, a->duration_ns + b->duration_ns,
                           a->system_ns + b->system_ns, a->total + b->total};
}

static void end_interval(struct subscriber *it, const struct sp_buffer *rows) {
    for (size_t i = 0; i < COUNT(struct row, rows); i++) {
        const struct row *row = &ITEMS(struct row, rows)[i];
        totals_add(row->values[SP_ALLOC_SPACE] ? &it->earlier_allocations : &it->earlier, row);
    }
    it->earlier.thinned |= it->totals.thinned || it->allocations.thinned;
    it->earlier_window = joined(&it->earlier_window, &it->window);
    it->window = window_after(&it->window);
    totals_clear(&it->totals);
    totals_clear(&it->allocations);
    rows_hasten_sweep();
}

/* Lists balanced rows, and sets their window. Returns a notice, or NULL. */
static const char *take_totals(struct subscriber *it, enum sp_part part, struct sp_buffer *rows,
                               struct window *window) {
    extend_window(it);
    add_up(it, 0);
    bool thinned = it->totals.thinned || it->allocations.thinned;
    totals_list(&it->totals, rows);
    totals_list(&it->allocations, rows);
    if (part == SP_INTERVAL) {
        *window = it->window;
        end_interval(it, rows);
    } else {
        *window = joined(&it->earlier_window, &it->window);
        totals_list(&it->earlier, rows);
        totals_list(&it->earlier_allocations, rows);
        thinned |= it->earlier.thinned || it->earlier_allocations.thinned;
    }
    if (window->total)
        balance(rows, window->total - rows_sum(rows, SP_WEIGHT), 0);
    return thinned ? THINNED_NOTICE : NULL;
}

void subscriber_take(struct subscriber *it, enum sp_part part, uint64_t request,
                     struct sp_buffer *out) {
    struct sp_buffer rows = {0};
    struct segment segment = {0};
    struct window window = {0};
    struct memory_part memory = {0};
    const char *notice;
    if (it->needs.form == SP_BY_REQUEST) {
        add_up(it, 0);
        notice = by_request_take(&it->by_request, request, part == SP_INTERVAL, &rows);
    } else {
        memory = memory_account_take(&it->memory, part, &it->allocations.cap);
        notice = take_totals(it, part, &rows, &window);
    }
    if (notice)
        entry_put(&segment.entries, TAG_LASTING_NOTICE, NULL, 0,
                  &(struct bytes){notice, strlen(notice)}, 1);
    segment_put_window(&segment, &it->description, &window, &rows, &memory);
    memory_part_free(&memory);
    *out = segment.output;
    segment.output = (struct sp_buffer){0};
    segment_free(&segment);
    buffer_free(&rows);
}

void subscribers_after_fork(void) {
    FOR_EACH_SUBSCRIBER (it) {
        spool_file_close(&it->stream.file);
        it->stream.attached = false;
    }
}
