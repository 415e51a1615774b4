/* The C thread that does what the handler must not, and what should not wait for the GIL: it finds
 * new libraries and threads, empties the ring and, in wall mode, looks at the threads that wait. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* Guards the configuration, the modules, the digest and the wall-time accounts.
 * Taken before `threads_lock`, and never while holding the GIL, except at a fork. */
extern pthread_mutex_t work_lock;

void watcher_run(uint32_t turn);
