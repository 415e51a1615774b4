/* The C thread that does what the handler must not, and what should not wait for the GIL: it finds
 * new libraries and threads, drains the ring into the store, and appends to the spools. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* Guards the configuration, the modules, the store and the wall-time accounts.
 * Taken before `threads_lock`, and never while holding the GIL, except at a fork. */
extern pthread_mutex_t work_lock;

void watcher_run(uint32_t turn);

/* Wall mode looks at waiting threads from another thread. That one opens files in /proc all the
 * time, and so must not use the host's table of descriptors: the host may know which numbers are
 * free there, and take one with dup2. */
void watcher_look_at_waits(uint32_t turn);
