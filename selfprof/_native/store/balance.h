/* Makes rows add up to what the process's own clock says, in both directions. */
#pragma once

#include "store/rows.h"

/* What the rows are held against. All of these only rise. */
struct meters {
    int64_t time_ns, system_ns;
    int64_t total;     /* CPU time, or events; 0 if the process does not count them */
    int64_t own, lost; /* the parts of it that our threads took, and that we had no room for */
};

struct meters meters_read(enum sp_event);

/* Start the counters of the process's total from now; and bring them up to now. */
void meters_begin_counting(void);
void meters_count(void);

/* A stretch of time, and what the meters counted in it. */
struct window {
    int64_t start_ns, duration_ns, system_ns, total;
};

/* Extends the window to now, and appends the rows of [lost] and [selfprof] for that stretch. */
void window_extend(struct window *, struct meters *last, enum sp_event, struct sp_buffer *rows);

/* The window that begins where this one ends. */
struct window window_after(const struct window *);

/* Adds `gap` as [unsampled] or, if it is negative, scales the rows down. A signal stands for a
 * whole period, so samples can exceed the truth by chance. */
void balance(struct sp_buffer *rows, int64_t gap, int64_t time_ns);

/* For windows that are written as they come, and so cannot be corrected later. It starts zeroed. */
struct running_balance {
    int64_t gap;
    size_t rows;
};

/* A gap that chance can explain is carried on to the next window, unless this is the last. */
void balance_running(struct running_balance *, struct sp_buffer *rows, const struct window *,
                     bool last);
