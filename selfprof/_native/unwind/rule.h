/* Steps from a frame's registers to its caller's: by a small rule that can be cached, or, for the
 * few rows that do not fit one, by the row itself. Safe in signal context. */
#pragma once

#include "unwind/cfi.h"
#include "unwind/expression.h"

enum rule_kind {
    RULE_PLAIN,   /* the CFA is sp or fp plus a constant, and pc and fp are saved between the two */
    RULE_STEP,    /* any other that fits a rule */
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

/* Offsets of saved values are in words. */
struct rule {
    /* Enough to follow a plain rule, if sp and fp are the only registers of interest. */
    uint8_t kind;
    uint8_t cfa_register;
    int16_t fp_offset; /* 0 if fp is not saved */
    int32_t cfa_offset;
    int16_t return_offset; /* from the CFA */

    uint8_t cfa_is_stored; /* the CFA is *(register + offset) + addend */
    uint8_t saved_base;    /* the register that `offsets` count from, or RULE_FROM_CFA */
    uint32_t saved;        /* callee-saved registers that are on the stack */
    int16_t cfa_addend;
    int16_t offsets[RULE_OFFSETS]; /* one for each bit of `saved`, from the lowest */
};

static inline bool rule_can_apply(const struct rule *rule) {
    return rule->kind == RULE_PLAIN || rule->kind == RULE_STEP;
}

void rule_from_row(struct rule *, const struct cfi_row *, struct cfi_reader *);

enum cfi_status rule_apply(const struct rule *, struct registers *, struct memory *);

struct row_space {
    struct registers callee;
    struct expression_stack stack;
};

enum cfi_status rule_apply_row(const struct cfi_row *, struct cfi_reader *, struct row_space *,
                               struct registers *, struct memory *);
