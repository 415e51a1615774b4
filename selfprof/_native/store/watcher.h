/* The C thread that does what the handler must not, and what should not wait for the GIL: it finds
 * new libraries and threads, drains the ring into the store, appends to the spools and, in wall
 * mode, looks at the threads that wait. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* Guards the configuration, the modules, the store and the wall-time accounts.
 * Taken before `threads_lock`, and never while holding the GIL, except at a fork. */
extern pthread_mutex_t work_lock;

void watcher_run(uint32_t turn);
