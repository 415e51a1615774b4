/* The table of the process's threads.
 *
 * Python threads enter it as they start and leave it as they end; a scan finds the others. It
 * changes only under `threads_lock`. A slot is published by its tid, after it has been filled, and
 * is retired only by its own thread or once that thread is gone: so the handler needs no lock. */
#pragma once

#include <pthread.h>

#include "sampling/thread.h"

enum {
    MAX_THREADS = 4096
};

extern pthread_mutex_t threads_lock;

/* Signal context. NULL if the thread is not in the table. */
struct thread *threads_find(pid_t tid);
struct thread *threads_current(void);

/* Slots are numbered from 0 to below threads_end(). An empty one is NULL. */
size_t threads_end(void);
struct thread *threads_at(size_t slot);

/* How many threads have left the table so far. */
uint64_t threads_endings(void);

/* In wall mode, the last readings of a thread that has left the table. */
struct ending {
    size_t slot;
    uint64_t serial;
    pid_t tid;
    int64_t entered_ns, entered_cpu_ns;
    int64_t time_ns, cpu_ns; /* the second is -1 if the thread was found to be gone */
};

/* By its number, from 0. Only the last MAX_THREADS are kept. It needs the lock. */
const struct ending *threads_ending(uint64_t number);

/* Set `python_state` for every thread that has one. It needs the lock. */
void threads_find_python_states(void);

/* The rest takes the lock. It opens and closes perf events, so a thread that has a table of
 * descriptors of its own must not call it. */

/* Enter the threads that are new and retire those that have ended. Unless it is to be `thorough`,
 * the scan is left out when the number of threads is as expected. Returns whether it was not. */
bool threads_scan(bool thorough);

/* Find out which of Python's threads block our signals. Call it before arming them. */
void threads_note_masks(void);

/* Start or stop the clocks of all threads, present and future. */
void threads_arm(void);
void threads_disarm(void);

/* In the child of a fork, where the parent's threads and timers do not exist. */
void threads_after_fork(void);
