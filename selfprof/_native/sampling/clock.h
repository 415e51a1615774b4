/* What sends a thread its signals, and how much each signal weighs.
 *
 * A timer on the thread's CPU clock fires at most once a kernel tick. For higher rates a perf event
 * counts user time, and the timer stays to report the system time that the event cannot see. */
#pragma once

#include <signal.h>

#include "sampling/thread.h"

/* Both need `threads_lock`, and that no handler is using the thread. */
void clock_arm(struct thread *);
void clock_disarm(struct thread *);

/* Signal context. What this signal stands for: 0 if it calls for no sample or is not ours. */
int64_t clock_weigh(struct thread *, const siginfo_t *, const void *ucontext);
