/* Finds the coroutine on whose behalf a greenlet runs, as under SQLAlchemy's asyncio. Signal
 * context. */
#pragma once

#include "cpython/pyframes.h"

/* `anchor` is that of the thread's outermost Python frame. If that belongs to a greenlet to which a
 * coroutine has switched, this fills `driver` and returns the top of the greenlet's own C stack.
 * Else it returns 0. */
uintptr_t greenlets_find_driver(struct memory *, uintptr_t anchor, struct suspended_stack *driver);
