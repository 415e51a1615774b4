/* The walk. For each frame: rule_lookup finds the rule (from rule_cache, or by eh_frame and cfi),
 * rule applies it, and rule_guess stands in where there is none. */
#include "unwind.h"

#include "rule_guess.h"

#include <string.h>

struct unwind_scratch {
    struct registers registers;
    struct lookup lookup;
    struct guess guess;
};

#define KEEP_WALKING UNWIND_STOPS

size_t unwind_scratch_size(void) {
    return sizeof(struct unwind_scratch);
}

static uintptr_t context_word(const void *ucontext, size_t offset) {
    uintptr_t word;
    memcpy(&word, (const char *)ucontext + offset, sizeof word);
    return word;
}

uintptr_t unwind_context_sp(const void *ucontext) {
    return context_word(ucontext, arch_context_offset(REGISTER_SP));
}

static enum unwind_stop stop_for(enum cfi_status status) {
    if (status == CFI_OK)
        return KEEP_WALKING;
    return status == CFI_UNREADABLE ? UNWIND_BAD_READ : UNWIND_BAD_INFO;
}

/* Rules of this kind are never cached, so the lookup has just left the row behind. */
static enum unwind_stop step_by_row(struct unwind_scratch *scratch, struct memory *memory) {
    struct lookup *lookup = &scratch->lookup;
    struct registers *registers = &scratch->registers;
    if (lookup->fde.is_signal_frame && guess_signal_return(&scratch->guess, registers, memory))
        return KEEP_WALKING;
    if (!HAS_LINK_REGISTER) /* a PLT's rule reads the pc as a register */
        registers_set(registers, REGISTER_RETURN, registers->pc);
    enum cfi_status status = rule_apply_row(&lookup->machine.row, &lookup->tables,
                                            &scratch->guess.space, registers, memory);
    registers->interrupted = lookup->fde.is_signal_frame;
    return stop_for(status);
}

static enum unwind_stop step(struct unwind_scratch *scratch, struct memory *memory,
                             enum cfi_status found, struct native_frame *frame) {
    struct registers *registers = &scratch->registers;
    const union cached_rule *cached = &scratch->lookup.found;
    if (found == CFI_UNREADABLE)
        return UNWIND_BAD_READ;
    if (found == CFI_MISSING || cached->rule.kind == RULE_MISSING) {
        if (guess_signal_return(&scratch->guess, registers, memory) ||
            guess_caller(&scratch->guess, &scratch->lookup, registers, memory))
            return KEEP_WALKING;
        return found == CFI_MISSING ? UNWIND_NO_MODULE : UNWIND_NO_INFO;
    }
    if (cached->rule.kind == RULE_MALFORMED)
        return UNWIND_BAD_INFO;

    uintptr_t function = scratch->lookup.range.module->info.start + cached->function;
    frame->function_offset = (uint32_t)(frame->address - function);
    if (cached->rule.kind != RULE_STEP)
        return cached->rule.kind == RULE_ROOT ? UNWIND_ROOT : step_by_row(scratch, memory);
    if (HAS_LINK_REGISTER && !(registers->known >> REGISTER_SP & 1))
        guess_stack_pointer(&cached->rule, registers, memory);
    return stop_for(rule_apply(&cached->rule, registers, memory));
}

static enum unwind_stop walk(struct unwind_scratch *scratch, struct memory *memory,
                             struct native_frame *out, size_t capacity, size_t *count) {
    struct registers *registers = &scratch->registers;
    struct lookup *lookup = &scratch->lookup;
    for (struct native_frame *frame = out; frame < out + capacity; frame++) {
        bool interrupted = registers->interrupted;
        uintptr_t address = registers->pc - !interrupted, sp = registers->value[REGISTER_SP];
        enum cfi_status found = lookup_rule(lookup, address);
        if (found == CFI_MISSING || (found == CFI_OK && lookup->found.rule.kind == RULE_MISSING))
            if (!guess_is_plausible(&scratch->guess, registers))
                return found == CFI_MISSING ? UNWIND_NO_MODULE : UNWIND_NO_INFO;

        uint32_t module = found == CFI_MISSING ? 0 : lookup->range.module->info.id;
        *frame = (struct native_frame){address, sp, sp, module, UINT32_MAX};
        *count = (size_t)(frame - out) + 1;
        enum unwind_stop stop = step(scratch, memory, found, frame);
        if (stop != KEEP_WALKING)
            return stop;

        /* Only an interrupted function can be without a frame, and only a signal can have come
         * from another stack. */
        if (registers->interrupted)
            continue;
        uintptr_t cfa = registers->value[REGISTER_SP];
        if (cfa < sp || (cfa == sp && !interrupted))
            return UNWIND_NO_PROGRESS;
        frame->cfa = cfa;
    }
    return UNWIND_DEPTH;
}

static size_t unwind(struct unwind_scratch *scratch, struct memory *memory,
                     struct native_frame *out, size_t capacity, enum unwind_stop *stop) {
    size_t count = 0;
    scratch->registers.interrupted = true;
    scratch->registers.in_memory = 0;
    lookup_begin(&scratch->lookup);
    guess_begin(&scratch->guess);
    *stop = walk(scratch, memory, out, capacity, &count);
    lookup_end(&scratch->lookup);
    return count;
}

size_t unwind_from_context(struct unwind_scratch *scratch, struct memory *memory,
                           const void *ucontext, struct native_frame *out, size_t capacity,
                           enum unwind_stop *stop) {
    struct registers *registers = &scratch->registers;
    for (unsigned number = 0; number < REGISTERS; number++)
        registers->value[number] = context_word(ucontext, arch_context_offset(number));
    registers->known = ALL_REGISTERS;
    registers->pc = context_word(ucontext, arch_context_pc_offset());
    return unwind(scratch, memory, out, capacity, stop);
}

size_t unwind_from_syscall(struct unwind_scratch *scratch, struct memory *memory, uintptr_t pc,
                           uintptr_t sp, struct native_frame *out, size_t capacity,
                           enum unwind_stop *stop) {
    struct registers *registers = &scratch->registers;
    registers->value[REGISTER_SP] = sp;
    registers->known = 1u << REGISTER_SP;
    registers->pc = pc;
    return unwind(scratch, memory, out, capacity, stop);
}
