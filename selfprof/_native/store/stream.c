#include "store/stream.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sampling/own_threads.h"
#include "store/requests.h"

enum {
    MAX_PROMISES = 4096
};

#define CAP_LASTS (60 * SECOND) /* so that the cap on label values is not for all time */

/* A row cannot wait for its request's route, since the process may be killed meanwhile. So it is
 * written with the request's number, and a later entry gives the labels of that number. */
static void label(struct stream *stream, struct row *row) {
    static struct sp_buffer set;
    bool is_labelled = requests_label(row);
    row->labels = label_cap_apply(&stream->cap, row->labels);
    if (is_labelled || stream->promises.count >= MAX_PROMISES ||
        !table_intern(&stream->promises, &row->request, sizeof row->request))
        return;
    entry_put(&set, TAG_REQUEST, &row->request, sizeof row->request, NULL, 0);
    label_put_set(&set, row->labels);
    uint32_t promising = label_sets_intern(&set);
    row->labels = promising ? promising : row->labels;
}

static uint64_t promise_at(const struct stream *stream, uint32_t id) {
    return *(const uint64_t *)table_key(&stream->promises, id).data;
}

static void keep_promises(struct stream *stream) {
    FOR_EACH_ID (id, &stream->promises) {
        uint64_t number = promise_at(stream, id);
        const struct request *request = requests_find(number);
        if (request && !request->labels)
            continue;
        struct bytes labels = request ? table_key(&label_table, request->labels) : LITERAL("");
        entry_put(&stream->segment.entries, TAG_REQUEST_LABELS, &number, sizeof number, &labels, 1);
    }
}

static void forget_kept_promises(struct stream *stream) {
    FOR_EACH_ID (id, &stream->promises) {
        const struct request *request = requests_find(promise_at(stream, id));
        if (!request || request->labels)
            table_remove(&stream->promises, id);
    }
}

static int by_time(const void *left, const void *right) {
    const struct row *a = left, *b = right;
    return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

static int append(struct stream *stream, bool begins_segment) {
    struct sp_buffer *output = &stream->segment.output;
    int error = output->failed
                    ? ENOMEM
                    : spool_file_append(&stream->file, buffer_bytes(output), begins_segment);
    if (error)
        segment_end(&stream->segment);
    else
        stream->health.bytes += output->size;
    buffer_empty(output);
    return error;
}

static bool note_outcome(struct stream *stream, int error) {
    if (error) {
        stream->health.error = error;
        stream->health.failures++;
    }
    if (error && !stream->failing)
        own_threads_summon_exporter();
    stream->failing = error != 0;
    return !error;
}

static int put_window(struct stream *stream, const struct description *description,
                      const struct window *window, const struct sp_buffer *rows,
                      struct memory_account *account, bool last) {
    keep_promises(stream);
    bool begins = segment_will_begin(&stream->segment);
    struct sp_buffer earlier = {0};
    if (begins)
        totals_list(&stream->allocated, &earlier);
    struct memory_part memory = memory_account_changes(account, begins, &earlier, last);
    segment_put_window(&stream->segment, description, window, rows, &memory);
    memory_part_free(&memory);
    buffer_free(&earlier);
    int error = append(stream, begins);
    /* The start of the segment may have been dropped from the file, so try a new one. */
    return error && !begins ? put_window(stream, description, window, rows, account, last) : error;
}

static void add_allocations(struct stream *stream, struct sp_buffer *rows) {
    for (size_t i = 0; i < COUNT(struct row, rows); i++) {
        requests_label(&ITEMS(struct row, rows)[i]);
        totals_add(&stream->allocated, &ITEMS(struct row, rows)[i]);
    }
    buffer_free(rows);
}

bool stream_write(struct stream *stream, const struct description *description,
                  const struct window *window, struct sp_buffer *rows,
                  struct memory_account *account, bool last) {
    if (window->start_ns - stream->cap_began_ns > CAP_LASTS) {
        label_cap_clear(&stream->cap);
        stream->cap_began_ns = window->start_ns;
    }
    if (spool_file_wants_segment(&stream->file))
        segment_end(&stream->segment);
    struct running_balance before = stream->balance;
    int64_t weight = rows_sum(rows, SP_WEIGHT), waits_ns = rows_sum(rows, SP_WALL) - weight;
    balance_running(&stream->balance, rows, window, last);
    struct sp_buffer allocations = {0};
    for (size_t i = 0; i < COUNT(struct row, rows); i++) {
        struct row *row = &ITEMS(struct row, rows)[i];
        if (stream->allocated.max_bytes && row->values[SP_ALLOC_SPACE])
            buffer_put(&allocations, row, sizeof *row);
        label(stream, row);
    }
    if (rows->size)
        qsort(rows->data, COUNT(struct row, rows), sizeof(struct row), by_time);
    bool written =
        note_outcome(stream, put_window(stream, description, window, rows, account, last));
    add_allocations(stream, &allocations);
    buffer_empty(rows);
    if (written) {
        memory_account_written(account);
        forget_kept_promises(stream);
    } else {
        stream->balance = before;
        rows_put_marker(rows, MARKER_LOST, weight, window_after(window).start_ns);
        rows_put_lost_wait(rows, waits_ns, window_after(window).start_ns);
    }
    return written;
}

void stream_end(struct stream *stream) {
    if (!stream->failing) {
        segment_put_mark(&stream->segment.output, TAG_END);
        note_outcome(stream, append(stream, true));
    }
    spool_file_close(&stream->file);
    stream->attached = false;
}

bool stream_wants_names(struct stream *stream) {
    if (!stream->segment.unnamed.size)
        return false;
    char perf_map[32];
    snprintf(perf_map, sizeof perf_map, "/tmp/perf-%d.map", getpid());
    if (config.kernel || access(perf_map, F_OK) == 0)
        return true;
    buffer_empty(&stream->segment.unnamed);
    return false;
}

void stream_free(struct stream *stream) {
    spool_file_free(&stream->file);
    segment_free(&stream->segment);
    label_cap_clear(&stream->cap);
    table_clear(&stream->promises);
    totals_clear(&stream->allocated);
}
