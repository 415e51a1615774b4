/* The hooks for CPython's three allocator domains.
 *
 * They go beneath the debug hooks and tracemalloc, in place of the allocator that does the work,
 * and ignore the context as that does. So a hook and its function can stand for each other at any
 * moment, on any thread, and in any copy that tracemalloc has made.
 *
 * What a domain needs is found by trying it.
 * - If it is malloc under another name, it needs nothing: the native hooks see it all.
 * - pymalloc passes blocks of over 512 bytes on to malloc. So only smaller ones are counted here,
 *   and for one that is picked we ask for 513 bytes: then the native hook sees its free, and other
 *   frees cost nothing. In a long run these hooks are in place only part of the time.
 * - Any other, such as mimalloc, has all four of its functions wrapped. */
#pragma once

#include "base/records.h"

enum {
    PART_TIME_SHARE = 4
};

/* Call it on a Python thread without the GIL, once the native hooks are in place. */
void python_hooks_begin(void);
void python_hooks_end(void);

/* Signal context. Says whether pymalloc's hooks are in place until the next call, and for one part
 * in how many of the time they are. */
void python_hooks_set_duty(bool on, int share);

/* How far an object lies from the start of its block: the debug hooks put a header before it. */
size_t python_hooks_header_size(void);

void python_hooks_after_fork(void);
