/* Arithmetic is unsigned throughout: false data may wrap, which is harmless. */
#include "unwind/cfi.h"

#include <string.h>

enum {
    CFA_NOP = 0x00,
    CFA_SET_LOC = 0x01,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC2 = 0x03,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_REGISTER = 0x0d,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_DEF_CFA_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_DEF_CFA_SF = 0x12,
    CFA_DEF_CFA_OFFSET_SF = 0x13,
    CFA_VAL_OFFSET = 0x14,
    CFA_VAL_OFFSET_SF = 0x15,
    CFA_VAL_EXPRESSION = 0x16,
    CFA_NEGATE_RA_STATE_WITH_PC = 0x2c,
    CFA_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_GNU_NEGATIVE_OFFSET_EXTENDED = 0x2f,

    /* These carry an operand in their low six bits. */
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    CFA_OPERAND = 0x3f,
};

static uintptr_t skip_expression(struct cfi_reader *reader) {
    uintptr_t position = reader->at;
    cfi_skip(reader, cfi_uleb(reader));
    return position;
}

static struct cfi_column read_column(struct cfi_reader *reader, const struct fde *fde,
                                     uint8_t opcode) {
    switch (opcode) {
    case CFA_OFFSET:
    case CFA_OFFSET_EXTENDED:
        return (struct cfi_column){CFI_AT_OFFSET, cfi_uleb(reader) * fde->data_factor};
    case CFA_OFFSET_EXTENDED_SF:
        return (struct cfi_column){CFI_AT_OFFSET, (uint64_t)cfi_sleb(reader) * fde->data_factor};
    case CFA_GNU_NEGATIVE_OFFSET_EXTENDED:
        return (struct cfi_column){CFI_AT_OFFSET, -cfi_uleb(reader) * fde->data_factor};
    case CFA_VAL_OFFSET:
        return (struct cfi_column){CFI_IS_OFFSET, cfi_uleb(reader) * fde->data_factor};
    case CFA_VAL_OFFSET_SF:
        return (struct cfi_column){CFI_IS_OFFSET, (uint64_t)cfi_sleb(reader) * fde->data_factor};
    case CFA_REGISTER:
        return (struct cfi_column){CFI_IN_REGISTER, cfi_uleb(reader)};
    case CFA_EXPRESSION:
        return (struct cfi_column){CFI_AT_EXPRESSION, skip_expression(reader)};
    case CFA_VAL_EXPRESSION:
        return (struct cfi_column){CFI_IS_EXPRESSION, skip_expression(reader)};
    case CFA_SAME_VALUE:
        return (struct cfi_column){CFI_SAME, 0};
    case CFA_UNDEFINED:
        return (struct cfi_column){CFI_UNDEFINED, 0};
    default:
        cfi_fail(reader, CFI_MALFORMED);
        return (struct cfi_column){0};
    }
}

/* Vector registers have columns too, which no walk needs. */
static void change_column(struct cfi_machine *machine, struct cfi_reader *reader,
                          const struct fde *fde, uint8_t opcode, uint64_t number) {
    bool restore = opcode == CFA_RESTORE || opcode == CFA_RESTORE_EXTENDED;
    struct cfi_column column =
        restore ? machine->initial.columns[number % REGISTERS] : read_column(reader, fde, opcode);
    if (number < REGISTERS)
        machine->row.columns[number] = column;
}

static void change_row(struct cfi_machine *machine, struct cfi_reader *reader,
                       const struct fde *fde, uint8_t opcode) {
    struct cfi_row *row = &machine->row;
    switch (opcode) {
    case CFA_NOP:
    case CFA_NEGATE_RA_STATE: /* every return address is stripped, signed or not */
    case CFA_NEGATE_RA_STATE_WITH_PC:
        break;
    case CFA_GNU_ARGS_SIZE: /* matters only when resuming at a landing pad */
        cfi_uleb(reader);
        break;
    case CFA_REMEMBER_STATE:
        if (machine->depth == CFI_REMEMBERED_ROWS)
            cfi_fail(reader, CFI_MALFORMED);
        else
            machine->remembered[machine->depth++] = *row;
        break;
    case CFA_RESTORE_STATE:
        if (machine->depth == 0)
            cfi_fail(reader, CFI_MALFORMED);
        else
            *row = machine->remembered[--machine->depth];
        break;
    case CFA_DEF_CFA:
    case CFA_DEF_CFA_SF:
    case CFA_DEF_CFA_REGISTER:
        row->cfa_register = cfi_uleb(reader);
        row->cfa_expression = 0;
        if (opcode == CFA_DEF_CFA)
            row->cfa_offset = cfi_uleb(reader);
        else if (opcode == CFA_DEF_CFA_SF)
            row->cfa_offset = (uint64_t)cfi_sleb(reader) * fde->data_factor;
        break;
    case CFA_DEF_CFA_OFFSET:
        row->cfa_offset = cfi_uleb(reader);
        break;
    case CFA_DEF_CFA_OFFSET_SF:
        row->cfa_offset = (uint64_t)cfi_sleb(reader) * fde->data_factor;
        break;
    case CFA_DEF_CFA_EXPRESSION:
        row->cfa_expression = skip_expression(reader);
        break;
    default:
        if (opcode >= CFA_OFFSET)
            change_column(machine, reader, fde, opcode & ~CFA_OPERAND, opcode & CFA_OPERAND);
        else
            change_column(machine, reader, fde, opcode, cfi_uleb(reader));
    }
}

static void run_program(struct cfi_machine *machine, struct cfi_reader *reader,
                        const struct fde *fde, uintptr_t address) {
    while (cfi_more(reader)) {
        uint8_t opcode = cfi_byte(reader);
        uintptr_t next = machine->start;
        if ((opcode & ~CFA_OPERAND) == CFA_ADVANCE_LOC)
            next += (opcode & CFA_OPERAND) * fde->code_factor;
        else if (opcode >= CFA_ADVANCE_LOC1 && opcode <= CFA_ADVANCE_LOC4)
            next += cfi_unsigned(reader, 1u << (opcode - CFA_ADVANCE_LOC1)) * fde->code_factor;
        else if (opcode == CFA_SET_LOC)
            next = eh_frame_code_pointer(reader, fde);
        else
            change_row(machine, reader, fde, opcode);

        if (next < machine->start)
            cfi_fail(reader, CFI_MALFORMED);
        if (next > address) {
            machine->end = next < machine->end ? next : machine->end;
            return;
        }
        machine->start = next;
    }
}

enum cfi_status cfi_run(struct cfi_machine *machine, struct cfi_reader *reader,
                        const struct fde *fde, uintptr_t address) {
    if (fde->return_column >= REGISTERS)
        return CFI_MALFORMED;
    memset(&machine->initial, 0, sizeof machine->initial);
    machine->initial.cfa_register = REGISTERS;
    machine->initial.return_column = (unsigned)fde->return_column;
    machine->row = machine->initial;
    machine->depth = 0;
    machine->start = fde->start;
    machine->end = fde->end;
    cfi_seek(reader, fde->cie_program, fde->cie_end);
    run_program(machine, reader, fde, address);
    machine->initial = machine->row;
    cfi_seek(reader, fde->program, fde->program_end);
    run_program(machine, reader, fde, address);
    return reader->status;
}
