/* Steps from a frame's registers to its caller's: by a small rule that can be cached, or, for the
 * few rows that do not fit one, by the row itself. Safe in signal context. */
#pragma once

#include "cfi.h"
#include "expression.h"

enum rule_kind {
    RULE_STEP,
    RULE_ROOT,    /* the return address is undefined: a thread's first frame */
    RULE_ROW,     /* needs the whole row */
    RULE_MISSING, /* there is no FDE */
    RULE_MALFORMED,
};

enum {
    RULE_FROM_CFA = UINT8_MAX,
    RULE_OFFSETS = 11,
    RULE_RETURN_IN_REGISTER = INT16_MIN,
};

struct rule {
    uint8_t kind;
    uint8_t cfa_register;
    uint8_t cfa_is_stored; /* the CFA is *(register + offset) + addend */
    uint8_t saved_base;    /* the register that `offsets` count from, or RULE_FROM_CFA */
    int32_t cfa_offset;
    uint32_t saved; /* callee-saved registers that are on the stack */
    int16_t cfa_addend;
    int16_t return_offset;         /* in words from the CFA */
    int16_t offsets[RULE_OFFSETS]; /* in words, one for each bit of `saved` from the lowest */
};

void rule_from_row(struct rule *, const struct cfi_row *, struct cfi_reader *);

struct row_space {
    struct registers callee;
    struct expression_stack stack;
};

enum cfi_status rule_apply_row(const struct cfi_row *, struct cfi_reader *, struct row_space *,
                               struct registers *, struct memory *);

/* Inline, because a warm walk does little else. */
static inline enum cfi_status rule_apply(const struct rule *rule, struct registers *registers,
                                         struct memory *memory) {
    uintptr_t cfa, base, pc;
    enum cfi_status status = registers_get(registers, memory, rule->cfa_register, &cfa);
    if (status != CFI_OK)
        return status;
    cfa += (uintptr_t)rule->cfa_offset;
    if (rule->cfa_is_stored) {
        if (!memory_read_word(memory, cfa, &cfa))
            return CFI_UNREADABLE;
        cfa += (uintptr_t)rule->cfa_addend;
    }
    base = cfa;
    if (rule->saved_base != RULE_FROM_CFA)
        status = registers_get(registers, memory, rule->saved_base, &base);
    if (status != CFI_OK)
        return status;
    if (HAS_LINK_REGISTER && rule->return_offset == RULE_RETURN_IN_REGISTER)
        status = registers_get(registers, memory, REGISTER_RETURN, &pc);
    else if (!memory_read_word(memory, cfa + (uintptr_t)rule->return_offset * sizeof pc, &pc))
        status = CFI_UNREADABLE;
    if (status != CFI_OK)
        return status;

    const int16_t *offset = rule->offsets;
    for (uint32_t left = rule->saved; left; left &= left - 1)
        registers->value[__builtin_ctz(left)] = base + (uintptr_t)*offset++ * sizeof base;
    registers->known = (registers->known & CALLEE_SAVED) | rule->saved;
    registers->in_memory |= rule->saved;
    registers_set(registers, REGISTER_SP, cfa);
    registers->pc = arch_strip_signature(pc);
    registers->interrupted = false;
    return CFI_OK;
}
