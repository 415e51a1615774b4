/* Registers by their DWARF numbers. */
#pragma once

enum {
    REGISTER_FP = 6,
    REGISTER_SP = 7,
    REGISTER_RETURN = 16, /* rip */
    REGISTERS = 17,
    CALLEE_SAVED = 1 << 3 | 1 << 6 | 0xf << 12, /* rbx, rbp and r12 to r15 */
    CONTEXT_IN_SIGNAL_FRAME = 0,
};

#define HAS_LINK_REGISTER 0

static inline uintptr_t arch_strip_signature(uintptr_t return_address) {
    return return_address;
}
