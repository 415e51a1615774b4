/* What a stack, given as ids with its leaf first, has to do with an event loop. */
#pragma once

#include "store/table.h"

/* Whether the thread runs a loop, and is in one of its callbacks or tasks. */
bool callbacks_is_inside(const uint32_t *frames, size_t count);

/* Whether the thread only waits for a coroutine that it has handed to another thread's loop,
 * where its waits can be seen. _record/chains.py has the same test. */
bool callbacks_waits_for_loop(const uint32_t *frames, size_t count);
