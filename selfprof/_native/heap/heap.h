/* The life cycle of memory sampling. It runs inside that of the sampler, but goes on when the
 * sampler changes its configuration, since the blocks that are live must not be forgotten. */
#pragma once

#include <stdbool.h>

/* When Python has been finalized: take no more stacks. */
void heap_abandon(void);

/* Keeps patching out of a fork. If the first returns true, call the second in both processes. */
bool heap_before_fork(void);
void heap_after_fork(void);

/* A child starts with no live blocks. Its hooks stay, and only pass calls on, until it starts
 * sampling itself. */
void heap_after_fork_in_child(bool holds_patching);
