#include "store/memory_account.h"

#include <stdlib.h>
#include <sys/resource.h>

/* Without the heap, a stream reads resident memory at most this often, and writes it if it has
 * changed by more than one part in so many. */
#define READ_EVERY SECOND
enum {
    NOTABLE_SHARE = 100,
    MANY_BYTES = 4 << 20,
};

void memory_account_begin(struct memory_account *account, bool has_heap, bool is_stream) {
    account->has_heap = has_heap;
    if (!has_heap)
        return;
    live_follow(&account->peaks[SP_INTERVAL], true);
    if (is_stream) {
        live_follow(&account->written, false);
    } else {
        live_follow(&account->peaks[SP_WHOLE], true);
        live_follow(&account->step, true);
    }
}

static struct footprint read_since(const struct moment *peak) {
    struct footprint now = footprint_read();
    now.peak_live = peak->bytes;
    return now;
}

static void add_reading(struct memory_account *account, bool even_if_early) {
    struct footprint now = read_since(&account->step);
    for (enum sp_part part = SP_WHOLE; part <= SP_INTERVAL; part++) {
        struct footprints *all = &account->footprints[part];
        size_t count = COUNT(struct footprint, &all->readings);
        struct footprint *last = count ? &ITEMS(struct footprint, &all->readings)[count - 1] : NULL;
        if (even_if_early || footprints_are_due(all, now.time_ns))
            footprints_add(all, now);
        else if (now.peak_live > last->peak_live)
            last->peak_live = now.peak_live;
    }
    if (account->has_heap)
        live_follow(&account->step, true);
}

void memory_account_tend(struct memory_account *account) {
    if (account->has_heap && !account->closed &&
        footprints_are_due(&account->footprints[SP_INTERVAL], clock_ns(CLOCK_MONOTONIC)))
        add_reading(account, false);
}

static int by_stack_and_labels(const void *left, const void *right) {
    const struct row *a = left, *b = right;
    return a->stack != b->stack ? (a->stack > b->stack) - (a->stack < b->stack)
                                : (a->labels > b->labels) - (a->labels < b->labels);
}

static void add_up_levels(struct sp_buffer *levels) {
    struct row *rows = ITEMS(struct row, levels);
    size_t count = COUNT(struct row, levels), kept = 0;
    if (count)
        qsort(rows, count, sizeof *rows, by_stack_and_labels);
    for (size_t i = 0; i < count;) {
        struct row sum = rows[i++];
        for (; i < count && by_stack_and_labels(&sum, &rows[i]) == 0; i++)
            for (size_t value = 0; value < SP_VALUES; value++)
                sum.values[value] += rows[i].values[value];
        if (row_has_any(&sum, UINT32_MAX))
            rows[kept++] = sum;
    }
    levels->size = kept * sizeof *rows;
}

static struct memory_part make_part(struct memory_account *account, enum sp_part which,
                                    struct label_cap *cap) {
    struct memory_part part = {0};
    const struct sp_buffer *readings = &account->footprints[which].readings;
    footprints_put(&part.entries, ITEMS(struct footprint, readings),
                   COUNT(struct footprint, readings), account->has_heap);
    if (account->has_heap)
        live_list_changes(NULL, &account->peaks[which], &part.levels);
    for (size_t i = 0; i < COUNT(struct row, &part.levels); i++) {
        struct row *row = &ITEMS(struct row, &part.levels)[i];
        row->labels = label_cap_apply(cap, row->labels);
    }
    add_up_levels(&part.levels);
    return part;
}

struct memory_part memory_account_take(struct memory_account *account, enum sp_part which,
                                       struct label_cap *cap) {
    struct memory_part part = {0};
    if (account->closed) {
        const struct memory_part *final = &account->final[which];
        buffer_put(&part.levels, final->levels.data, final->levels.size);
        buffer_put(&part.entries, final->entries.data, final->entries.size);
        return part;
    }
    add_reading(account, true);
    part = make_part(account, which, cap);
    if (which == SP_INTERVAL) {
        buffer_empty(&account->footprints[which].readings);
        account->footprints[which].step_ns = 0;
        if (account->has_heap)
            live_follow(&account->peaks[which], true);
    }
    return part;
}

static void drop_moments(struct memory_account *account) {
    live_drop(&account->peaks[SP_WHOLE]);
    live_drop(&account->peaks[SP_INTERVAL]);
    live_drop(&account->written);
    live_drop(&account->step);
}

void memory_account_close(struct memory_account *account, struct label_cap *cap) {
    if (cap) {
        add_reading(account, true);
        account->final[SP_WHOLE] = make_part(account, SP_WHOLE, cap);
        account->final[SP_INTERVAL] = make_part(account, SP_INTERVAL, cap);
    }
    drop_moments(account);
    account->closed = true;
}

static bool differs(int64_t a, int64_t b) {
    return llabs(a - b) > b / NOTABLE_SHARE;
}

/* A reading opens a file, which we must not do in the steady state. The peak that
 * getrusage gives may be an earlier program's, and then only page faults hint at growth. */
static bool may_have_grown(struct memory_account *account) {
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) != 0)
        return false;
    int64_t faults = usage.ru_minflt + usage.ru_majflt;
    bool is_inherited = usage.ru_maxrss * 1024 > account->last.peak_resident + MANY_BYTES;
    bool has_grown = usage.ru_maxrss * 1024 > account->seen_peak + MANY_BYTES ||
                     (is_inherited && faults > account->seen_faults + MANY_BYTES / 4096);
    if (has_grown) {
        account->seen_peak = usage.ru_maxrss * 1024;
        account->seen_faults = faults;
    }
    return has_grown;
}

struct memory_part memory_account_changes(struct memory_account *account, bool begins_segment,
                                          const struct sp_buffer *earlier, bool last) {
    struct memory_part part = {0};
    bool must = account->has_heap || begins_segment || last;
    bool is_early = clock_ns(CLOCK_MONOTONIC) - account->last.time_ns < READ_EVERY;
    bool has_grown = (must || !is_early) && may_have_grown(account);
    if (!must && !has_grown)
        return part;
    struct footprint now = read_since(&account->peaks[SP_INTERVAL]);
    if (must || differs(now.resident, account->last.resident) ||
        differs(now.peak_resident, account->last.peak_resident)) {
        footprints_put(&part.entries, &now, 1, account->has_heap);
        account->last = now;
    }
    account->last.time_ns = now.time_ns;
    if (account->has_heap) {
        live_list_changes(begins_segment ? NULL : &account->written, &account->peaks[SP_INTERVAL],
                          &part.levels);
        buffer_put(&part.levels, earlier->data, earlier->size);
        add_up_levels(&part.levels);
    }
    return part;
}

void memory_account_written(struct memory_account *account) {
    if (account->has_heap) {
        live_follow(&account->written, false);
        live_follow(&account->peaks[SP_INTERVAL], true);
    }
}

void memory_account_mark(struct memory_account *account) {
    for (enum sp_part part = SP_WHOLE; part <= SP_INTERVAL; part++)
        for (size_t i = 0; i < COUNT(struct row, &account->final[part].levels); i++)
            row_mark(&ITEMS(struct row, &account->final[part].levels)[i]);
}

void memory_part_free(struct memory_part *part) {
    buffer_free(&part->levels);
    buffer_free(&part->entries);
}

void memory_account_free(struct memory_account *account) {
    drop_moments(account);
    for (enum sp_part part = SP_WHOLE; part <= SP_INTERVAL; part++) {
        buffer_free(&account->footprints[part].readings);
        memory_part_free(&account->final[part]);
    }
}
