/* Adds up rows by stack and labels, in bounded memory.
 *
 * A table that is full is thinned. First the lightest spans of traces give up their ids, so that
 * their rows add up. If that is not enough, light rows are pooled until a pool is heavy enough.
 * Whenever two meet, one gets the values of both, with a chance in proportion to its own weight. So
 * the total stays exact, and every share stays right on average. Counts of requests are never
 * pooled, and no span gets the time of another. */
#pragma once

#include "store/label_sets.h"
#include "store/rows.h"

#define THINNED_NOTICE                                                                             \
    "there were too many distinct stacks to keep: a fair choice of them stands for the rest"

struct totals {
    size_t max_bytes, bytes; /* its stacks and label sets count, although others may share them */
    enum sp_value measure;   /* by which a row is light or heavy */
    size_t count_rows;       /* of requests; they have a bound of their own, and take no `bytes` */
    bool thinned;
    struct table sums;
    struct label_cap cap;
};

struct totals totals_make(size_t max_bytes, enum sp_value measure);

void totals_add(struct totals *, const struct row *);

/* Gives up a quarter of the bytes or more. */
void totals_thin(struct totals *);

/* Appends its rows. */
void totals_list(const struct totals *, struct sp_buffer *rows);

/* Call it before a sweep. */
void totals_mark(struct totals *);

/* Empty it, and give the memory back. */
void totals_clear(struct totals *);
