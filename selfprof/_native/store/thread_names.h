/* The names of threads. Python announces those of its own; the kernel names the others. */
#pragma once

#include <sys/types.h>

#include "store/buffer.h"

void thread_names_set(pid_t tid, struct bytes name);

/* Valid until the next call of any function here. */
struct bytes thread_names_get(pid_t tid);

/* Call it every second. It forgets ended threads, and reads a new thread's name a second time. */
void thread_names_expire(void);

void thread_names_clear(void);
