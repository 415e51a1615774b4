/* Registers by their DWARF numbers. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

enum {
    REGISTER_FP = 29,
    REGISTER_RETURN = 30, /* lr */
    REGISTER_SP = 31,
    REGISTERS = 32,
    CALLEE_SAVED = 0x7ff << 19,    /* x19 to x29 */
    CONTEXT_IN_SIGNAL_FRAME = 128, /* after the siginfo */
};

#define HAS_LINK_REGISTER 1

/* Where a ucontext_t keeps a register. */
static inline size_t arch_context_offset(unsigned number) {
    if (number == REGISTER_SP)
        return offsetof(ucontext_t, uc_mcontext.sp);
    return offsetof(ucontext_t, uc_mcontext.regs) + number * sizeof(uint64_t);
}

static inline size_t arch_context_pc_offset(void) {
    return offsetof(ucontext_t, uc_mcontext.pc);
}

/* Harmless on an unsigned address, and a no-op on processors without pointer authentication. */
static inline uintptr_t arch_strip_signature(uintptr_t return_address) {
    register uintptr_t lr __asm__("x30") = return_address;
    __asm__("hint #7" : "+r"(lr)); /* xpaclri */
    return lr;
}
