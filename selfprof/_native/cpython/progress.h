/* Numbers that tell whether two samples of a thread fell into one piece of work. */
#pragma once

#include "base/memory.h"

/* Finds the garbage collector's state. Not signal context. */
void progress_prepare(void);

/* Signal context. It changes whenever the thread with this state enters or leaves a context of
 * `contextvars`, as an event loop does for each callback. 0 if it is not known. */
uint64_t progress_step(struct memory *, uintptr_t state);

/* Signal context. The number of the garbage collection that this thread is running, or 0. */
uint64_t progress_collection(struct memory *, uintptr_t state);
