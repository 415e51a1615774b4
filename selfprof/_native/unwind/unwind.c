/* The walk. For each frame: rule_lookup finds the rule (from rule_cache, or by eh_frame and cfi),
 * rule applies it, and rule_guess stands in where there is none. */
#include "unwind/unwind.h"

#include "base/records.h"
#include "unwind/rule_guess.h"

#include <string.h>

/* A plain rule for one return address, in a quarter of a cache line. */
struct shortcut {
    uint32_t key, offset; /* as in a cached_rule */
    uint32_t function_offset;
    uint16_t cfa_offset : 15, from_fp : 1;
    int8_t return_offset, fp_offset;
};

enum {
    SHORTCUTS = 256,
    INSTRUCTION_ALIGNMENT = HAS_LINK_REGISTER ? 4 : 1,
};

struct unwind_scratch {
    /* The rules used lately. Between samples the shared cache leaves the processor's, and a walk
     * would wait for its lines one after another. These are few enough to ask for all at once. */
    struct shortcut shortcuts[SHORTCUTS];
    struct registers first, registers;
    struct lookup lookup;
    struct guess guess;
};

#define KEEP_WALKING UNWIND_STOPS

enum {
    RED_ZONE = 128,
    LIKELY_STACK = 256 << 10, /* above sp, on a stack whose extent is unknown */
};

size_t unwind_scratch_size(void) {
    return sizeof(struct unwind_scratch);
}

void unwind_prefetch(const struct unwind_scratch *scratch) {
    prefetch((uintptr_t)scratch->shortcuts, sizeof scratch->shortcuts);
}

static uintptr_t word_at(uintptr_t address) {
    uintptr_t word;
    memcpy(&word, (const void *)address, sizeof word);
    return word;
}

uintptr_t unwind_context_sp(const void *ucontext) {
    return word_at((uintptr_t)ucontext + arch_context_offset(REGISTER_SP));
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

    uintptr_t function = scratch->lookup.place->base + cached->function;
    frame->function_offset = (uint32_t)(frame->address - function);
    if (!rule_can_apply(&cached->rule))
        return cached->rule.kind == RULE_ROOT ? UNWIND_ROOT : step_by_row(scratch, memory);
    if (HAS_LINK_REGISTER && !(registers->known >> REGISTER_SP & 1))
        guess_stack_pointer(&cached->rule, registers, memory);
    return stop_for(rule_apply(&cached->rule, registers, memory));
}

/* Notes one frame of any kind, and steps to its caller. */
static enum unwind_stop take_frame(struct unwind_scratch *scratch, struct memory *memory,
                                   struct native_frame **next) {
    struct registers *registers = &scratch->registers;
    struct lookup *lookup = &scratch->lookup;
    bool interrupted = registers->interrupted;
    uintptr_t address = registers->pc - !interrupted, sp = registers->value[REGISTER_SP];
    enum cfi_status found = lookup_rule(lookup, address);
    if (found == CFI_MISSING || (found == CFI_OK && lookup->found.rule.kind == RULE_MISSING))
        if (!guess_is_plausible(&scratch->guess, registers))
            return found == CFI_MISSING ? UNWIND_NO_MODULE : UNWIND_NO_INFO;

    struct native_frame *frame = (*next)++;
    uint32_t module = found == CFI_MISSING ? 0 : lookup->place->id;
    *frame = (struct native_frame){address, sp, sp, module, UINT32_MAX};
    enum unwind_stop stop = step(scratch, memory, found, frame);
    if (stop != KEEP_WALKING || registers->interrupted) /* a signal can come from any stack */
        return stop;
    uintptr_t cfa = registers->value[REGISTER_SP];
    if (cfa < sp || (cfa == sp && !interrupted)) /* only a leaf can do without a frame */
        return UNWIND_NO_PROGRESS;
    frame->cfa = cfa;
    return KEEP_WALKING;
}

/* All that most frames need. */
struct plain_registers {
    uintptr_t pc, sp, fp;
};

__attribute__((noinline)) static bool find_shortcut(struct shortcut *out, const struct place *place,
                                                    uintptr_t address) {
    uint32_t offset = (uint32_t)(address - place->base);
    union cached_rule cached;
    const struct rule *rule = &cached.rule;
    if (!rule_cache_get(address, place->key, offset, &cached, RULE_CACHE_PLAIN_WORDS) ||
        rule->kind != RULE_PLAIN || (uint32_t)rule->cfa_offset > INT16_MAX ||
        rule->return_offset != (int8_t)rule->return_offset ||
        rule->fp_offset != (int8_t)rule->fp_offset)
        return false;
    *out = (struct shortcut){
        .key = place->key,
        .offset = offset,
        .function_offset = offset - cached.function,
        .cfa_offset = (uint16_t)rule->cfa_offset & INT16_MAX,
        .from_fp = rule->cfa_register != REGISTER_SP,
        .return_offset = (int8_t)rule->return_offset,
        .fp_offset = (int8_t)rule->fp_offset,
    };
    return true;
}

/* Nearly all of a warm walk is spent here: callers in one module with cached, plain rules, on the
 * proven stack below `top`. Kept apart, its state stays in the processor's registers.
 */
__attribute__((noinline)) static struct native_frame *
take_plain_run(struct unwind_scratch *scratch, struct plain_registers *registers, uintptr_t top,
               struct native_frame *frame, const struct native_frame *end) {
    const struct place here = *scratch->lookup.place, *place = &here;
    uintptr_t pc = registers->pc, sp = registers->sp, fp = registers->fp;
    for (; frame < end && place_holds(place, pc - 1); frame++) {
        struct shortcut *rule = &scratch->shortcuts[pc / INSTRUCTION_ALIGNMENT % SHORTCUTS];
        bool at_hand = rule->key == place->key && rule->offset == (uint32_t)(pc - 1 - place->base);
        if (!at_hand && !find_shortcut(rule, scratch->lookup.place, pc - 1))
            break;
        uintptr_t base = rule->from_fp ? fp : sp, cfa = base + rule->cfa_offset;
        if (base < sp || base > top || cfa > top)
            break;
        *frame = (struct native_frame){pc - 1, sp, cfa, place->id, rule->function_offset};
        pc = arch_strip_signature(word_at(cfa + (uintptr_t)rule->return_offset * sizeof pc));
        if (rule->fp_offset)
            fp = word_at(cfa + (uintptr_t)rule->fp_offset * sizeof fp);
        sp = cfa;
    }
    *registers = (struct plain_registers){pc, sp, fp};
    return frame;
}

/* Takes as many plain frames as it can, and loses track of the other registers if there are any. */
static struct native_frame *take_plain_frames(struct unwind_scratch *scratch, struct memory *memory,
                                              struct native_frame *first,
                                              const struct native_frame *end) {
    struct registers *registers = &scratch->registers;
    struct lookup *lookup = &scratch->lookup;
    struct plain_registers plain = {.pc = registers->pc, .sp = registers->value[REGISTER_SP]};
    if (registers->interrupted || !(registers->known >> REGISTER_SP & 1) ||
        !memory_is_direct(memory, plain.sp, 1) ||
        registers_get(registers, memory, REGISTER_FP, &plain.fp) != CFI_OK)
        return first;
    struct native_frame *frame = first;
    do
        frame = take_plain_run(scratch, &plain, memory->direct_end, frame, end);
    while (!place_holds(lookup->place, plain.pc - 1) && lookup_module(lookup, plain.pc - 1));
    if (frame != first) {
        registers->known = 0;
        registers_set(registers, REGISTER_SP, plain.sp);
        registers_set(registers, REGISTER_FP, plain.fp);
        registers->pc = plain.pc;
    }
    return frame;
}

static size_t walk(struct unwind_scratch *scratch, struct memory *memory, bool all_registers,
                   struct native_frame *out, size_t capacity, enum unwind_stop *stop) {
    struct native_frame *next = out, *end = out + capacity;
    scratch->registers = scratch->first;
    *stop = KEEP_WALKING;
    while (*stop == KEEP_WALKING) {
        if (!all_registers)
            next = take_plain_frames(scratch, memory, next, end);
        *stop = next == end ? UNWIND_DEPTH : take_frame(scratch, memory, &next);
    }
    return (size_t)(next - out);
}

static size_t unwind(struct unwind_scratch *scratch, struct memory *memory,
                     struct native_frame *out, size_t capacity, enum unwind_stop *stop) {
    scratch->first.interrupted = true;
    scratch->first.in_memory = 0;
    lookup_begin(&scratch->lookup);
    guess_begin(&scratch->guess);
    /* False unwind data can lead anywhere, even to memory that another thread is unmapping. */
    uintptr_t sp = scratch->first.value[REGISTER_SP];
    memory_probe_between(memory, sp - RED_ZONE,
                         memory_is_direct(memory, sp, 1) ? sp : sp + LIKELY_STACK);
    size_t count = walk(scratch, memory, false, out, capacity, stop);
    if (*stop == UNWIND_BAD_INFO && !memory->foreign) /* it may need a register that we dropped */
        count = walk(scratch, memory, true, out, capacity, stop);
    memory_probe_between(memory, 0, UINTPTR_MAX);
    lookup_end(&scratch->lookup);
    return count;
}

size_t unwind_from_context(struct unwind_scratch *scratch, struct memory *memory,
                           const void *ucontext, struct native_frame *out, size_t capacity,
                           enum unwind_stop *stop) {
    struct registers *registers = &scratch->first;
#pragma GCC unroll 32
    for (unsigned number = 0; number < REGISTERS; number++)
        registers->value[number] = word_at((uintptr_t)ucontext + arch_context_offset(number));
    registers->known = ALL_REGISTERS;
    registers->pc = word_at((uintptr_t)ucontext + arch_context_pc_offset());
    return unwind(scratch, memory, out, capacity, stop);
}

size_t unwind_from_syscall(struct unwind_scratch *scratch, struct memory *memory, uintptr_t pc,
                           uintptr_t sp, struct native_frame *out, size_t capacity,
                           enum unwind_stop *stop) {
    struct registers *registers = &scratch->first;
    registers->value[REGISTER_SP] = sp;
    registers->known = 1u << REGISTER_SP;
    registers->pc = pc;
    return unwind(scratch, memory, out, capacity, stop);
}
