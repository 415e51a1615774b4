/* Our own threads: the watcher, which never takes the GIL, and the collector, which runs Python.
 *
 * They belong to a turn. Ending the turn wakes them and tells them to end, so a thread that is slow
 * to notice is never confused with its successor. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/records.h"

extern pthread_mutex_t helpers_lock; /* taken last, and never held while waiting */

/* Taken first. The collector holds it unless it is asleep, and so whenever it touches the GIL. */
extern pthread_mutex_t collector_gate;

/* Sleeps, and returns false as soon as the helpers of this turn should end. */
bool helpers_wait(uint32_t turn, int64_t ns);

bool helpers_are_paused(void);
bool helpers_own(pid_t tid);
size_t helpers_count(void);

/* Tell them to end, without waiting for it. */
void helpers_abandon(void);

void helpers_after_fork(void);
