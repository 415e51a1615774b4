/* Our own threads: the watchers, which never take the GIL, and the exporter, which runs Python.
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

enum {
    MAX_JOBS = 3 /* besides the exporter's */
};

struct job {
    const char *name;
    void (*run)(uint32_t turn);
};

/* Starts those that are not running, and wakes the rest. A job may have no function. */
bool own_threads_start(const struct job jobs[MAX_JOBS], uintptr_t exporter);

/* Call what sp_call_for_attention was given. It has the form of a pending call. */
int own_threads_call_for_attention(void *unused);

/* Sleeps, and returns false as soon as our threads of this turn should end. */
bool own_threads_wait(uint32_t turn, int64_t ns);

/* The same, but own_threads_rouse, which is safe in signal context, ends the sleep early. */
bool own_threads_doze(uint32_t turn, int64_t ns);
void own_threads_rouse(void);

/* The same, but it also ends early for a look that is asked for, and says whether one was. */
bool own_threads_wait_for_look(uint32_t turn, int64_t ns, bool *wanted);

/* The same, but it ends early when another process changes this word of a mapped file, and wakes
 * it. Only one job may do this. */
bool own_threads_wait_on_shared(uint32_t turn, void *word, uint32_t value, int64_t ns);

/* Signal context. */
void own_threads_ask_for_look(void);

/* Have Python look at the streams and the counters. */
void own_threads_summon_exporter(void);

int64_t own_threads_cpu_ns(void);
bool own_threads_are_paused(void);
bool own_threads_include(pid_t tid);
size_t own_threads_count(void);

/* Tell them to end, without waiting for it. */
void own_threads_abandon(void);

void own_threads_after_fork(void);
