/* Wall time, without signalling anyone. All but wall_rouse needs `work_lock`.
 *
 * Each thread has an account of its time off the CPU, and a look finds where it waits. While its
 * CPU clock stands still, so does the stack, and a look costs one system call. */
#pragma once

#include "base/records.h"

/* Open an account for each thread. */
void wall_begin(void);

/* Look at the threads, within a budget. Returns how long to pause before the next look. */
int64_t wall_look(void);

/* A request begins. If looks have become rare for lack of work, ask for one at once. */
void wall_rouse(void);

/* Whether that look is still to come. */
bool wall_was_roused(void);

/* Tell store/pools.h where Python's threads wait. This needs no accounts, and so no wall mode.
 * Returns the least time until the next such look. */
int64_t wall_look_for_callers(void);

/* Add the waits so far to the store. With `settle`, nothing stays owed. */
void wall_report(bool settle);
