/* The built-in that a Python frame is calling. Signal context.
 *
 * It is read from the frame's value stack, where it stays for the whole call. So it needs no
 * symbols, and is found even if its C function was inlined, is shared, or ended in a tail call. */
#pragma once

#include "cpython/bytecode.h"

/* A frame at one instruction. */
struct call_site {
    uintptr_t frame, code;
    const void *header; /* of the code */
    uint64_t key;       /* of the code */
    uint32_t instruction;
    bool is_proven; /* the frame is known to be alive */
};

/* A key like those of code objects, and described in the same way; 0 if no built-in is called. */
uint64_t builtins_key(struct bytecode_space *, struct memory *, const struct call_site *);
