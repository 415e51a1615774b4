/* Runs an FDE's call frame instructions up to one address. Safe in signal context. */
#pragma once

#include "unwind/cfi_registers.h"
#include "unwind/eh_frame.h"

/* How to find the value that a register had in the caller. */
enum cfi_how {
    CFI_UNSPECIFIED,
    CFI_SAME,
    CFI_UNDEFINED,
    CFI_AT_OFFSET, /* from the CFA */
    CFI_IS_OFFSET,
    CFI_IN_REGISTER,
    CFI_AT_EXPRESSION, /* the operand is its position in the reader */
    CFI_IS_EXPRESSION,
};

struct cfi_column {
    enum cfi_how how;
    uint64_t operand;
};

struct cfi_row {
    uint64_t cfa_register, cfa_offset;
    uintptr_t cfa_expression; /* if not 0, it replaces the two above */
    unsigned return_column;
    struct cfi_column columns[REGISTERS];
};

enum {
    CFI_REMEMBERED_ROWS = 8
};

struct cfi_machine {
    uintptr_t start, end; /* the code for which `row` holds */
    struct cfi_row row;
    struct cfi_row initial, remembered[CFI_REMEMBERED_ROWS];
    unsigned depth;
};

enum cfi_status cfi_run(struct cfi_machine *, struct cfi_reader *, const struct fde *,
                        uintptr_t address);
