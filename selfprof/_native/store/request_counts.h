/* Counts the requests that have ended, whether or not a sample hit them.
 *
 * A count is a row like any other: its stack is the marker [requests], and its only value is
 * SP_SAMPLES. So it has a time, and reaches every table and spool. The symbolizer sets it apart. */
#pragma once

#include "store/buffer.h"

/* `labels` is marshalled dicts. */
void request_counts_add(int64_t time_ns, struct bytes labels);

/* Gives the counts to the subscribers. Call it before the store's lock is released. */
void request_counts_submit(void);
