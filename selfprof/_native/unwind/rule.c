#include "unwind/rule.h"

_Static_assert(__builtin_popcount(CALLEE_SAVED) <= RULE_OFFSETS, "an offset for each register");

static bool to_words(uint64_t bytes, int16_t *words) {
    *words = (int16_t)((int64_t)bytes / 8);
    return (int64_t)*words * 8 == (int64_t)bytes && *words != RULE_RETURN_IN_REGISTER;
}

static bool is_unchanged(const struct cfi_column *column) {
    return column->how == CFI_UNSPECIFIED || column->how == CFI_SAME;
}

static bool reduce_cfa(struct rule *rule, const struct cfi_row *row, struct cfi_reader *reader) {
    struct simple_expression cfa = {.base = row->cfa_register, .offset = row->cfa_offset};
    if (row->cfa_expression && !expression_simplify(reader, row->cfa_expression, &cfa))
        return false;
    rule->cfa_register = (uint8_t)cfa.base;
    rule->cfa_offset = (int32_t)cfa.offset;
    rule->cfa_is_stored = cfa.dereference;
    rule->cfa_addend = (int16_t)cfa.addend;
    return cfa.base < REGISTERS && rule->cfa_offset == (int64_t)cfa.offset &&
           rule->cfa_addend == (int64_t)cfa.addend;
}

static bool reduce_return(struct rule *rule, const struct cfi_row *row) {
    const struct cfi_column *column = &row->columns[row->return_column];
    rule->return_offset = RULE_RETURN_IN_REGISTER;
    if (column->how == CFI_AT_OFFSET)
        return to_words(column->operand, &rule->return_offset);
    return HAS_LINK_REGISTER && row->return_column == REGISTER_RETURN && is_unchanged(column);
}

static bool reduce_saved(struct rule *rule, const struct cfi_row *row, struct cfi_reader *reader) {
    int16_t *offset = rule->offsets;
    rule->saved_base = RULE_FROM_CFA;
    for (uint32_t left = CALLEE_SAVED; left; left &= left - 1) {
        int number = __builtin_ctz(left);
        const struct cfi_column *column = &row->columns[number];
        if (is_unchanged(column))
            continue;
        struct simple_expression place = {.base = RULE_FROM_CFA, .offset = column->operand};
        bool simple = column->how == CFI_AT_EXPRESSION
                          ? expression_simplify(reader, column->operand, &place)
                          : column->how == CFI_AT_OFFSET;
        if (!simple || place.dereference || (rule->saved && place.base != rule->saved_base) ||
            !to_words(place.offset, offset++))
            return false;
        rule->saved_base = (uint8_t)place.base;
        rule->saved |= 1u << number;
        if (number == REGISTER_FP)
            rule->fp_offset = offset[-1];
    }
    return row->columns[REGISTER_SP].how == CFI_UNSPECIFIED;
}

static bool lies_in_frame(const struct rule *rule, int16_t offset) {
    return offset < 0 && offset != RULE_RETURN_IN_REGISTER && -8 * offset <= rule->cfa_offset;
}

static bool is_plain(const struct rule *rule) {
    return (rule->cfa_register == REGISTER_SP || rule->cfa_register == REGISTER_FP) &&
           !rule->cfa_is_stored && rule->saved_base == RULE_FROM_CFA &&
           lies_in_frame(rule, rule->return_offset) &&
           (!(rule->saved >> REGISTER_FP & 1) || lies_in_frame(rule, rule->fp_offset));
}

void rule_from_row(struct rule *rule, const struct cfi_row *row, struct cfi_reader *reader) {
    *rule = (struct rule){.kind = RULE_ROW};
    if (row->columns[row->return_column].how == CFI_UNDEFINED)
        rule->kind = RULE_ROOT;
    else if (reduce_cfa(rule, row, reader) && reduce_return(rule, row) &&
             reduce_saved(rule, row, reader))
        rule->kind = is_plain(rule) ? RULE_PLAIN : RULE_STEP;
}

enum cfi_status rule_apply(const struct rule *rule, struct registers *registers,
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

    /* In the epilogue of a function that realigns its stack, GCC still says that registers are
     * saved beside rbp when all of them, and rbp itself, hold the caller's values again. */
    bool restored =
        rule->saved_base == REGISTER_FP && (base >= cfa || base < registers->value[REGISTER_SP]);
    uint32_t saved = restored ? 0 : rule->saved;
    const int16_t *offset = rule->offsets;
    for (uint32_t left = saved; left; left &= left - 1)
        registers->value[__builtin_ctz(left)] = base + (uintptr_t)*offset++ * sizeof base;
    registers->known = (registers->known & CALLEE_SAVED) | saved;
    registers->in_memory |= saved;
    registers_set(registers, REGISTER_SP, cfa);
    registers->pc = arch_strip_signature(pc);
    registers->interrupted = false;
    return CFI_OK;
}

/* A register that cannot be recovered is merely unknown: the walk may never need it. */
static void recover(const struct cfi_column *column, unsigned number, uintptr_t cfa,
                    struct cfi_reader *reader, struct row_space *space, struct registers *caller,
                    struct memory *memory) {
    uintptr_t value = cfa + column->operand;
    bool found = column->how == CFI_AT_OFFSET || column->how == CFI_IS_OFFSET;
    if (column->how == CFI_SAME || column->how == CFI_IN_REGISTER) {
        uint64_t source = column->how == CFI_SAME ? number : column->operand;
        found = registers_get(&space->callee, memory, source, &value) == CFI_OK;
    } else if (column->how == CFI_AT_EXPRESSION || column->how == CFI_IS_EXPRESSION) {
        found = expression_evaluate(&space->stack, reader, column->operand, &space->callee, memory,
                                    &cfa, &value) == CFI_OK;
        reader->status = CFI_OK;
    }
    registers_set(caller, number, value);
    if (!found)
        caller->known &= ~(1u << number);
    if (column->how == CFI_AT_OFFSET || column->how == CFI_AT_EXPRESSION)
        caller->in_memory |= 1u << number;
}

enum cfi_status rule_apply_row(const struct cfi_row *row, struct cfi_reader *reader,
                               struct row_space *space, struct registers *registers,
                               struct memory *memory) {
    uintptr_t cfa = 0, sp, pc;
    enum cfi_status status;
    if (row->cfa_expression) {
        status = expression_evaluate(&space->stack, reader, row->cfa_expression, registers, memory,
                                     NULL, &cfa);
    } else {
        status = registers_get(registers, memory, row->cfa_register, &cfa);
        cfa += row->cfa_offset;
    }
    if (status != CFI_OK)
        return status;

    space->callee = *registers;
    registers->known &= CALLEE_SAVED | (uint32_t)HAS_LINK_REGISTER << row->return_column;
    registers_set(registers, REGISTER_SP, cfa);
    for (unsigned number = 0; number < REGISTERS; number++)
        if (row->columns[number].how != CFI_UNSPECIFIED)
            recover(&row->columns[number], number, cfa, reader, space, registers, memory);
    if ((status = registers_get(registers, memory, REGISTER_SP, &sp)) != CFI_OK ||
        (status = registers_get(registers, memory, row->return_column, &pc)) != CFI_OK)
        return status;
    registers->known &= ~(1u << REGISTER_RETURN);
    registers_set(registers, REGISTER_SP, sp);
    registers->pc = arch_strip_signature(pc);
    registers->interrupted = false;
    return CFI_OK;
}
