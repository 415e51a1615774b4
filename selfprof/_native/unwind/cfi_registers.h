/* The registers of one frame, and what each architecture provides. Safe in signal context. */
#pragma once

#include "unwind/cfi_reader.h"

#if defined(__x86_64__)
#include "unwind/arch/x86_64.h"
#elif defined(__aarch64__)
#include "unwind/arch/aarch64.h"
#else
#error "selfprof unwinds x86-64 and aarch64 only"
#endif

#define ALL_REGISTERS (UINT32_MAX >> (32 - REGISTERS))

/* Few saved registers are ever needed, so a walk notes where they are and reads them late. */
struct registers {
    uintptr_t pc;
    bool interrupted; /* pc is the next instruction to run, not a return address */
    uint32_t known;
    uint32_t in_memory; /* of these, `value` holds the address */
    uintptr_t value[REGISTERS];
};

static inline void registers_set(struct registers *registers, unsigned number, uintptr_t value) {
    registers->value[number] = value;
    registers->known |= 1u << number;
    registers->in_memory &= ~(1u << number);
}

static inline enum cfi_status registers_get(const struct registers *registers,
                                            struct memory *memory, uint64_t number,
                                            uintptr_t *out) {
    if (number >= REGISTERS || !(registers->known >> number & 1))
        return CFI_MALFORMED;
    *out = registers->value[number];
    if (registers->in_memory >> number & 1 && !memory_read_word(memory, *out, out))
        return CFI_UNREADABLE;
    return CFI_OK;
}

/* Each architecture also reads machine code, for functions without unwind data. A failed read gives
 * false. */

struct cfi_row;
struct cfi_machine;

/* Whether the code at pc returns from a signal handler. */
bool arch_is_sigreturn(struct cfi_reader *code, uintptr_t pc);

/* Whether a call ends at pc. `target` is its destination beyond any PLT stub, or 0 if unknown. */
bool arch_follows_call(struct cfi_reader *code, uintptr_t pc, uintptr_t *target);

/* If a few plain instructions lead from pc out of the function, the row that they imply. */
bool arch_read_exit(struct cfi_reader *code, uintptr_t pc, struct cfi_row *);

/* The row at `pc` in a function that LLVM compiled, from as much of its prologue as lies before
 * that. After a call, it counts the arguments that were pushed for it. False if that cannot be
 * told. */
bool arch_read_prologue(struct cfi_reader *, uintptr_t function, uintptr_t pc, struct cfi_row *);

/* If the address is in the call that a program's _start makes, where _start begins. Else 0. */
uintptr_t arch_find_entry(struct cfi_reader *code, uintptr_t address, uintptr_t lowest);

/* If the address is in the body of an assembly kernel whose prologue and epilogue agree, the
 * kernel's start, with its row and extent in `machine`. Else 0. Reads nothing below `lowest`. */
uintptr_t arch_read_kernel(struct cfi_reader *code, uintptr_t address, uintptr_t lowest,
                           struct cfi_machine *);
