#include "unwind/rule_guess.h"

enum {
    WORD = sizeof(uintptr_t),
    MAX_FRAME = 16384,       /* every word of a guessed frame is looked at */
    MAX_FOREIGN_FRAME = 128, /* and in another thread's stack, each is a system call */
    MAX_RECORD_DISTANCE = 65536,
    MAX_BARE_LEAF = 4096,
    MAX_PUSHED_ARGUMENTS = 512, /* in bytes */
};

void guess_begin(struct guess *guess) {
    guess->code.budget = CFI_BUDGET / 4;
    cfi_open_mapped(&guess->code, true);
}

bool guess_is_plausible(struct guess *guess, const struct registers *registers) {
    uintptr_t target;
    return registers->interrupted || arch_follows_call(&guess->code, registers->pc, &target) ||
           arch_is_sigreturn(&guess->code, registers->pc);
}

bool guess_signal_return(struct guess *guess, struct registers *registers, struct memory *memory) {
    uintptr_t context = registers->value[REGISTER_SP] + CONTEXT_IN_SIGNAL_FRAME, pc, sp;
    if (!(registers->known >> REGISTER_SP & 1) || !arch_is_sigreturn(&guess->code, registers->pc) ||
        !memory_read_word(memory, context + arch_context_pc_offset(), &pc) ||
        !memory_read_word(memory, context + arch_context_offset(REGISTER_SP), &sp))
        return false;
    for (unsigned number = 0; number < REGISTERS; number++)
        registers->value[number] = context + arch_context_offset(number);
    registers->known = registers->in_memory = ALL_REGISTERS;
    registers_set(registers, REGISTER_SP, sp);
    registers->pc = pc;
    registers->interrupted = true;
    return true;
}

/* After a call that never returns comes another function, whose exit is not ours: hence the
 * checks on the CFA. */
static bool exit_is_in_sight(struct guess *guess, const struct registers *registers,
                             struct memory *memory) {
    uintptr_t cfa;
    if (!arch_read_exit(&guess->code, registers->pc, &guess->row) ||
        registers_get(registers, memory, guess->row.cfa_register, &cfa) != CFI_OK)
        return false;
    cfa += guess->row.cfa_offset;
    return cfa % 16 == 0 && (registers->interrupted || cfa > registers->value[REGISTER_SP]);
}

static bool by_exit(struct guess *guess, struct registers *registers, struct memory *memory) {
    bool interrupted = registers->interrupted;
    return rule_apply_row(&guess->row, &guess->code, &guess->space, registers, memory) == CFI_OK &&
           (!interrupted || guess_is_plausible(guess, registers));
}

static const struct module *module_at(const struct lookup *lookup, uintptr_t address) {
    const struct code_range *range = modules_search(lookup->snapshot, address);
    return range ? range->module : NULL;
}

static bool has_fde(struct lookup *lookup, uintptr_t address) {
    return lookup_rule(lookup, address) == CFI_OK && lookup->found.rule.kind != RULE_MISSING;
}

static void step(struct registers *registers, uintptr_t pc, uintptr_t sp, uintptr_t fp) {
    registers_set(registers, REGISTER_SP, sp);
    registers_set(registers, REGISTER_FP, fp);
    /* On aarch64 the record can be anywhere in the frame. */
    registers->known = 1u << REGISTER_FP | (uint32_t)!HAS_LINK_REGISTER << REGISTER_SP;
    registers->pc = pc;
    registers->interrupted = false;
}

/* The start of the function at this address, if its CFA there comes from the frame pointer. */
static uintptr_t function_with_record(struct lookup *lookup, uintptr_t address) {
    const union cached_rule *found = &lookup->found;
    if (!has_fde(lookup, address) || !rule_can_apply(&found->rule) ||
        found->rule.cfa_register != REGISTER_FP)
        return 0;
    return lookup->place->base + found->function;
}

/* A function that leaves the frame pointer alone holds an ancestor's, and following it would drop
 * the callers in between. Their return addresses lie below the record and give that away. So may
 * stale ones, unless `maker`, the function that was called to make the record, rules them out.
 * Returns the first slot that may hold a live one, else the record, or 0 if it cannot tell. */
static uintptr_t first_return_slot(struct guess *guess, struct lookup *lookup,
                                   struct memory *memory, const struct registers *registers,
                                   uintptr_t record, uintptr_t maker) {
    const struct module *module = module_at(lookup, registers->pc);
    bool maker_has_fde = has_fde(lookup, maker);
    bool maker_may_be_us =
        !maker_has_fde && module && module_at(lookup, maker) == module && maker <= registers->pc;
    for (uintptr_t slot = registers->value[REGISTER_SP]; slot < record; slot += WORD) {
        uintptr_t word, ignored;
        if (!memory_read_word(memory, slot, &word))
            return 0;
        word = arch_strip_signature(word);
        const struct module *home = module_at(lookup, word - 1);
        if (!home ||
            (maker_may_be_us && (home != module || word < maker || has_fde(lookup, word - 1))))
            continue;
        /* If it were live, the frame pointer would be that function's. */
        uintptr_t function = maker_has_fde ? function_with_record(lookup, word - 1) : 0;
        if (function && function != maker)
            continue;
        if (arch_follows_call(&guess->code, word, &ignored))
            return slot;
        if (guess->code.status != CFI_OK)
            return 0;
    }
    return record;
}

/* Compilers make no record in a small leaf. Whether the call before `link` entered such a leaf,
 * judged by the order of addresses: pc lies just after its target, and cannot be in `maker`. */
static bool entered_bare_leaf(struct guess *guess, struct lookup *lookup, uintptr_t pc,
                              uintptr_t link, uintptr_t maker) {
    uintptr_t leaf;
    return maker && link > maker && module_at(lookup, link - 1) == module_at(lookup, maker) &&
           arch_follows_call(&guess->code, link, &leaf) && pc - leaf < MAX_BARE_LEAF &&
           (maker < leaf || maker > pc) && !has_fde(lookup, leaf);
}

static bool by_frame_pointer(struct guess *guess, struct lookup *lookup,
                             struct registers *registers, struct memory *memory) {
    uintptr_t sp = registers->value[REGISTER_SP], record, saved_fp, pc, link, maker, ignored;
    if (registers_get(registers, memory, REGISTER_FP, &record) != CFI_OK || record % WORD ||
        record - sp > (memory->foreign ? MAX_FOREIGN_FRAME : MAX_FRAME) ||
        !memory_read_word(memory, record, &saved_fp) ||
        !memory_read_word(memory, record + WORD, &pc))
        return false;
    pc = arch_strip_signature(pc);
    if (!arch_follows_call(&guess->code, pc, &maker))
        return false;

    /* With a link register, a leaf without a record leaves no trace on the stack. */
    if (HAS_LINK_REGISTER && registers_get(registers, memory, REGISTER_RETURN, &link) == CFI_OK &&
        (link = arch_strip_signature(link)) != pc && module_at(lookup, link - 1)) {
        if (has_fde(lookup, link - 1)
                ? !arch_follows_call(&guess->code, link, &ignored)
                : !entered_bare_leaf(guess, lookup, registers->pc, link, maker))
            return false;
        step(registers, link, sp, record);
        return true;
    }
    uintptr_t slot = first_return_slot(guess, lookup, memory, registers, record, maker);
    if (slot == record) {
        step(registers, pc, record + 2 * WORD, saved_fp);
        return true;
    }

    /* The record may be our direct caller's, as it is under CPython's JIT from 3.15. */
    if (!slot || !maker || !memory_read_word(memory, slot, &link))
        return false;
    link = arch_strip_signature(link);
    if (function_with_record(lookup, link - 1) != maker &&
        !(!HAS_LINK_REGISTER && registers->interrupted && slot == sp &&
          entered_bare_leaf(guess, lookup, registers->pc, link, maker)))
        return false;
    step(registers, link, slot + WORD, record);
    return true;
}

/* 0 unless the address is in a JIT's object. */
static uintptr_t generated_function_at(const struct lookup *lookup, uintptr_t address) {
    const struct module *module = module_at(lookup, address);
    size_t low = 0, high = module ? module->function_count : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (module->functions[middle] <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? module->functions[low - 1] : 0;
}

static bool leads_to_caller(struct guess *guess, const struct lookup *lookup,
                            const struct registers *registers, struct memory *memory,
                            bool only_generated) {
    uintptr_t cfa, pc, ignored;
    if (registers_get(registers, memory, guess->row.cfa_register, &cfa) != CFI_OK)
        return false;
    cfa += guess->row.cfa_offset;
    return cfa % 16 == 0 && memory_read_word(memory, cfa - WORD, &pc) &&
           (only_generated ? generated_function_at(lookup, pc - 1) != 0
                           : module_at(lookup, pc - 1) != NULL) &&
           arch_follows_call(&guess->code, pc, &ignored);
}

/* LLVM writes no FDE for a function that cannot throw, as most of Numba's are. An interrupted one
 * may be on a path that has no frame, or be pushing the arguments of a call. */
static bool prologue_is_known(struct guess *guess, const struct lookup *lookup,
                              const struct registers *registers, struct memory *memory) {
    uintptr_t function = generated_function_at(lookup, registers->pc - !registers->interrupted);
    if (!function || !arch_read_prologue(&guess->code, function, registers->pc, &guess->row))
        return false;
    if (leads_to_caller(guess, lookup, registers, memory, false))
        return true;
    if (!registers->interrupted || guess->row.cfa_register != REGISTER_SP)
        return false;
    if (arch_read_prologue(&guess->code, function, function, &guess->row) &&
        leads_to_caller(guess, lookup, registers, memory, true))
        return true;
    arch_read_prologue(&guess->code, function, registers->pc, &guess->row);
    for (size_t pushed = 0; pushed < MAX_PUSHED_ARGUMENTS; pushed += WORD) {
        guess->row.cfa_offset += WORD;
        if (leads_to_caller(guess, lookup, registers, memory, true))
            return true;
    }
    return false;
}

bool guess_caller(struct guess *guess, struct lookup *lookup, struct registers *registers,
                  struct memory *memory) {
    if (exit_is_in_sight(guess, registers, memory) ||
        prologue_is_known(guess, lookup, registers, memory))
        return by_exit(guess, registers, memory);
    return by_frame_pointer(guess, lookup, registers, memory);
}

void guess_stack_pointer(const struct rule *rule, struct registers *registers,
                         struct memory *memory) {
    uintptr_t record;
    if (rule->kind != RULE_PLAIN || rule->cfa_register != REGISTER_SP ||
        rule->fp_offset + 1 != rule->return_offset ||
        registers_get(registers, memory, REGISTER_FP, &record) != CFI_OK)
        return;
    uintptr_t sp = record - (uintptr_t)rule->fp_offset * WORD - (uintptr_t)rule->cfa_offset;
    if (sp - registers->value[REGISTER_SP] <= MAX_RECORD_DISTANCE)
        registers_set(registers, REGISTER_SP, sp);
}
