/* Finds the callable of a call instruction on its frame's value stack. Signal context.
 *
 * The interpreter keeps its stack pointer in a register. But the depth of the stack at any one
 * instruction is always the same, so it can be worked out from the bytecode. */
#pragma once

#include "base/memory.h"

enum {
    MAX_TRACED_INSTRUCTIONS = 1 << 15, /* of two bytes; later calls are not found */
    MAX_TRACED_HANDLER_BYTES = 1 << 13,
    NO_CALL = 255,
};

/* Working space, which is too large for a signal stack. */
struct bytecode_space {
    uint8_t instructions[MAX_TRACED_INSTRUCTIONS][2];
    uint8_t depths[MAX_TRACED_INSTRUCTIONS]; /* plus 1; 0 where it is not known */
    uint8_t handlers[MAX_TRACED_HANDLER_BYTES];
};

/* The lower of the two slots that hold the callable and its `self`, or NO_CALL. `header` is that of
 * the code at `address`. Returns -1 if that cannot be told now, as while a tracer has rewritten
 * the bytecode. */
int bytecode_call_slot(struct bytecode_space *, struct memory *, uintptr_t address,
                       const void *header, uint32_t instruction);
