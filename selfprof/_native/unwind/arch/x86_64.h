/* Registers by their DWARF numbers. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

enum {
    REGISTER_FP = 6,
    REGISTER_SP = 7,
    REGISTER_RETURN = 16, /* rip */
    REGISTERS = 17,
    CALLEE_SAVED = 1 << 3 | 1 << 6 | 0xf << 12, /* rbx, rbp and r12 to r15 */
    CONTEXT_IN_SIGNAL_FRAME = 0,
};

#define HAS_LINK_REGISTER 0

/* Where a ucontext_t keeps a register. */
static inline size_t arch_context_offset(unsigned number) {
    static const uint8_t slots[REGISTERS] = {
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    };
    return offsetof(ucontext_t, uc_mcontext.gregs) + slots[number] * sizeof(greg_t);
}

static inline size_t arch_context_pc_offset(void) {
    return arch_context_offset(REGISTER_RETURN);
}

static inline uintptr_t arch_strip_signature(uintptr_t return_address) {
    return return_address;
}
