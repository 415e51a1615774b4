/* Our own threads: the watcher, which never takes the GIL, and the exporter, which runs Python.
 *
 * They belong to a turn. Ending the turn wakes them and tells them to end, so a thread that is slow
 * to notice is never confused with its successor. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/records.h"

extern pthread_mutex_t own_threads_lock; /* taken last, and never held while waiting */

/* Taken first. The exporter holds it unless it is asleep, and so whenever it touches the GIL. */
extern pthread_mutex_t exporter_gate;

/* If they are running already, they are only woken. Returns NULL, or what went wrong. */
const char *own_threads_start(void (*watcher)(uint32_t turn), uintptr_t callable);

/* Sleeps, and returns false as soon as our threads of this turn should end. */
bool own_threads_wait(uint32_t turn, int64_t ns);

/* Have Python look at the streams and the counters. */
void own_threads_summon_exporter(void);

int64_t own_threads_cpu_ns(void);
bool own_threads_are_paused(void);
bool own_threads_include(pid_t tid);
size_t own_threads_count(void);

/* Tell them to end, without waiting for it. */
void own_threads_abandon(void);

void own_threads_after_fork(void);
