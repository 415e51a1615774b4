/* A row is what the store makes of a sample: ids, and a vector of values.
 *
 * Ids last for as long as a row refers to them. Between two rounds of the watcher, the holders of
 * rows mark them, and a sweep gives up the rest. Like all of the store, this needs `work_lock`. */
#pragma once

#include "store/table.h"

struct row {
    uint32_t stack, labels;
    uint64_t request; /* or 0 */
    int64_t time_ns;  /* CLOCK_MONOTONIC; 0 once rows have been added up */
    int64_t values[SP_VALUES];
    bool is_wait; /* of one thread, in the span of its wall time that ends at `time_ns` */
};

/* A key is an array of frame ids, leaf first. */
extern struct table stack_table;

/* Rises whenever the ids of stacks and label sets have been given up. */
extern uint64_t row_sweeps;

/* Whether the row has anything, besides a count, among these values: a bit for each sp_value. */
bool row_has_any(const struct row *, uint32_t values);

/* Appends a row that is one marker, and stands for CPU time or events of no known sample. */
void rows_put_marker(struct sp_buffer *rows, enum marker, int64_t weight, int64_t time_ns);

/* The same for time off the CPU that could not be kept. */
void rows_put_lost_wait(struct sp_buffer *rows, int64_t wall_ns, int64_t time_ns);

int64_t rows_sum(const struct sp_buffer *rows, enum sp_value);

bool row_is_marker(const struct row *, enum marker);

void row_mark(const struct row *);

/* Whether enough has been interned since the last sweep to make another worth its time. */
bool rows_want_sweep(void);

/* Many rows have just been dropped. */
void rows_hasten_sweep(void);

/* Returns false if the frames that are still in use take too much room. */
bool rows_sweep(void);

/* Give up every id. */
void rows_clear(void);
