/* The locks that record their holder. A plain Lock does not: any thread may release it.
 * Everything is read by kernel copy, from outside the waiting thread. Not signal context. */
#pragma once

#include <sys/types.h>

#include "cpython/pyframes.h"

/* The lock behind the futex that a thread sleeps on, given its stack pointer and Python frames. */
struct lock locks_find(struct memory *, uintptr_t futex, uintptr_t sp, const struct python_stack *);

/* The thread that has it now, or 0. */
pid_t locks_holder(struct memory *, struct lock);
