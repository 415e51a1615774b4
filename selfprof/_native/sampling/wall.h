/* Wall time, without signalling anyone. All of it needs `work_lock`.
 *
 * The time that a thread spends off the CPU is known exactly, from its CPU clock. It is owed until
 * a look finds the thread waiting, and then goes to the stack that it waits in. While the clock
 * stands still, so does the stack, and a look costs one system call. */
#pragma once

#include "base/records.h"

/* Open an account for each thread. */
void wall_begin(void);

/* Look at the threads, within a budget. Returns how long to pause before the next look. */
int64_t wall_look(void);

/* Tell store/pools.h where Python's threads wait. This needs no accounts, and so no wall mode.
 * Returns the least time until the next such look. */
int64_t wall_look_for_callers(void);

/* Add the waits so far to the store. With `settle`, nothing stays owed. */
void wall_report(bool settle);
