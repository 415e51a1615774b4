/* The hooks for the C library's allocator, or for the one that was preloaded in its place.
 * They are never unmapped, and only pass calls on while sampling is off. */
#pragma once

#include "heap/patching.h"

/* One for each function. Its `real` must be set before its hook is called, and never changes. */
extern struct hook native_hooks[];
extern const size_t native_hook_count;
