/* One perf event for each thread, which signals that thread whenever a period has passed. */
#pragma once

#include "sampling/thread.h"

/* Both need `threads_lock`. Opening fails once the events have used their share of descriptors. */
bool perf_open(struct thread *);
void perf_close(struct thread *);

/* Signal context. Returns the period that has just ended. Now and then it picks another, so that
 * the samples do not keep step with a loop. */
int64_t perf_next_period(struct thread *);

/* Signal context. Takes the oldest kernel call chain: the number of its frames, which is 0 for a
 * sample in user mode; or -1 if none is left. */
int perf_next_chain(struct thread *, struct frame out[MAX_KERNEL_FRAMES]);
void perf_drop_chains(struct thread *);
