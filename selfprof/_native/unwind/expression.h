/* The DWARF expressions that call frame information can hold. Safe in signal context.
 * A position is that of the expression's length, in the reader. */
#pragma once

#include "unwind/cfi_registers.h"

enum {
    EXPRESSION_DEPTH = 16
};

struct expression_stack {
    unsigned depth;
    uint64_t values[EXPRESSION_DEPTH];
};

/* Nearly every real expression is `base + offset`, or `*(base + offset) + addend`. */
struct simple_expression {
    uint64_t base, offset, addend;
    bool dereference;
};

bool expression_simplify(struct cfi_reader *, uintptr_t position, struct simple_expression *);

/* `cfa` is pushed first, unless it is NULL. */
enum cfi_status expression_evaluate(struct expression_stack *, struct cfi_reader *,
                                    uintptr_t position, const struct registers *, struct memory *,
                                    const uintptr_t *cfa, uintptr_t *result);
