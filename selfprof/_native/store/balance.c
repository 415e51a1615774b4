#include "store/balance.h"

#include <sys/resource.h>

#include "sampling/own_threads.h"

enum {
    MAX_DEVIATIONS = 10, /* periods by which a running balance may be off, besides two */
    CUT_SHARE = 4,       /* scaling takes at most one part in this many from a running window */
};

struct meters meters_read(enum sp_event event) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    struct meters now = {
        .time_ns = clock_ns(CLOCK_MONOTONIC),
        .lost = (int64_t)__atomic_load_n(&counters.lost_weight, __ATOMIC_RELAXED),
    };
    if (event == SP_PAGE_FAULTS)
        now.total = usage.ru_minflt + usage.ru_majflt;
    if (event == SP_CPU) {
        now.system_ns = usage.ru_stime.tv_sec * SECOND + usage.ru_stime.tv_usec * 1000;
        now.own = own_threads_cpu_ns();
        now.total = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    }
    return now;
}

static struct meters counted;

void meters_begin_counting(void) {
    counted = meters_read(config.event);
}

void meters_count(void) {
    struct meters now = meters_read(config.event);
    counters.total_weight += (uint64_t)(now.total - counted.total);
    counters.own_weight += (uint64_t)(now.own - counted.own);
    counted = now;
}

void window_extend(struct window *window, struct meters *last, enum sp_event event,
                   struct sp_buffer *rows) {
    struct meters now = meters_read(event);
    window->duration_ns += now.time_ns - last->time_ns;
    window->system_ns += now.system_ns - last->system_ns;
    window->total += now.total - last->total;
    rows_put_marker(rows, MARKER_LOST, now.lost - last->lost, now.time_ns);
    rows_put_marker(rows, MARKER_SELFPROF, now.own - last->own, now.time_ns);
    *last = now;
}

struct window window_after(const struct window *window) {
    return (struct window){.start_ns = window->start_ns + window->duration_ns};
}

/* The time of our own threads is measured, and so is never scaled. */
static int64_t estimated_weight(const struct row *row) {
    return row_is_marker(row, MARKER_SELFPROF) ? 0 : row->values[SP_WEIGHT];
}

/* Returns the change that it made. */
static int64_t scale_down(struct sp_buffer *rows, int64_t excess) {
    int64_t estimated = 0, change = 0;
    for (size_t i = 0; i < COUNT(struct row, rows); i++)
        estimated += estimated_weight(&ITEMS(struct row, rows)[i]);
    double factor = estimated > excess ? (double)(estimated - excess) / (double)estimated : 0;
    for (size_t i = 0; i < COUNT(struct row, rows); i++) {
        struct row *row = &ITEMS(struct row, rows)[i];
        int64_t weight = estimated_weight(row), scaled = (int64_t)((double)weight * factor);
        if (weight)
            row->values[SP_WEIGHT] = row->values[SP_WALL] = scaled;
        change += scaled - weight;
    }
    return change;
}

void balance(struct sp_buffer *rows, int64_t gap, int64_t time_ns) {
    if (gap < 0)
        scale_down(rows, -gap);
    else
        rows_put_marker(rows, MARKER_UNSAMPLED, gap, time_ns);
}

void balance_running(struct running_balance *running, struct sp_buffer *rows,
                     const struct window *window, bool last) {
    if (config.event != SP_CPU && config.event != SP_PAGE_FAULTS)
        return;
    int64_t weight = rows_sum(rows, SP_WEIGHT), deviations = 0;
    running->gap += window->total - weight;
    for (size_t i = 0; i < COUNT(struct row, rows); i++)
        running->rows += !row_is_marker(&ITEMS(struct row, rows)[i], MARKER_REQUESTS);
    while (deviations < MAX_DEVIATIONS && (size_t)(deviations * deviations) < running->rows)
        deviations++;
    if (running->gap > (last ? 0 : (2 + deviations) * config.period)) {
        balance(rows, running->gap, window_after(window).start_ns);
        *running = (struct running_balance){0};
    } else if (running->gap < (last ? 0 : -config.period)) {
        int64_t most = last ? weight : weight / CUT_SHARE;
        running->gap -= scale_down(rows, -running->gap < most ? -running->gap : most);
        running->rows = 0;
    }
}
