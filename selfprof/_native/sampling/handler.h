/* The signal handler: it weighs a signal, takes the thread's stack and writes it to the ring.
 *
 * Each run first claims one of the preallocated work areas and only then checks that sampling is
 * enabled. Disabling does the opposite, so once it has seen every area free, no handler is using
 * the configuration or the thread table. */
#pragma once

#include "sampling/stack.h"

/* False without memory. */
bool handler_prepare(void);

void handler_enable(void);

/* Waits a while for running handlers. False if one is stuck, as on a thread that is suspended. */
bool handler_disable(void);

/* Whether this signal is still ours. */
bool handler_owns(int signal);

/* In the child of a fork, where the handlers that were running on other threads are gone. */
void handler_after_fork(void);

/* Calls `use` with this thread's Python stack, less its innermost frame, and returns its result.
 * NULL while sampling is stopped. */
void *handler_look_at_caller(void *(*use)(const struct stack *));
