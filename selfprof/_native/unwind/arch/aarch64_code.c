#include "unwind/cfi.h"

#if defined(__aarch64__)

#include <string.h>

#define RET 0xd65f03c0u
#define RETAA 0xd65f0bffu       /* bit 10 chooses the other key */
#define BR_X16 0xd61f0200u      /* ends a veneer, which the linker adds for a far call */
#define BR_X17 0xd61f0220u      /* ends a PLT stub */
#define PUSH_X16_LR 0xa9bf7bf0u /* begins the PLT's header, which has a symbol bound */
#define MOV_FP_SP 0x910003fdu
#define CLEAR_FP 0xd280001du
#define CLEAR_LR 0xd280001eu

enum {
    MAX_EXIT_INSTRUCTIONS = 16,
    MAX_ENTRY_INSTRUCTIONS = 24,
};

/* 0, which is no instruction, if it cannot be read. */
static uint32_t instruction_at(struct cfi_reader *code, uintptr_t pc) {
    code->status = CFI_OK;
    cfi_seek(code, pc, UINTPTR_MAX);
    return pc % 4 ? 0 : (uint32_t)cfi_unsigned(code, 4);
}

static int64_t signed_field(uint32_t instruction, unsigned lowest, unsigned bits) {
    return (int32_t)(instruction << (32 - lowest - bits)) >> (32 - bits);
}

static bool is_hint(uint32_t instruction) { /* nop, bti, paciasp, autiasp and the like */
    return (instruction & 0xfffff01f) == 0xd503201f;
}

static bool is_adrp_x16(uint32_t instruction) {
    return (instruction & 0x9f00001f) == 0x90000010;
}

static bool is_ldr_x17(uint32_t instruction) { /* ldr x17, [x16, #offset] */
    return (instruction & 0xffc003ff) == 0xf9400211;
}

static bool is_add_x16(uint32_t instruction) { /* add x16, x16, #offset */
    return (instruction & 0xffc003ff) == 0x91000210;
}

static bool is_blr(uint32_t instruction) { /* with or without authentication */
    return (instruction & 0xfefff000) == 0xd63f0000;
}

bool arch_is_sigreturn(struct cfi_reader *code, uintptr_t pc) {
    return instruction_at(code, pc) == 0xd2801168 &&   /* mov x8, #139 */
           instruction_at(code, pc + 4) == 0xd4000001; /* svc #0 */
}

static uintptr_t follow_plt(struct cfi_reader *code, uintptr_t destination) {
    uintptr_t pc = destination + (is_hint(instruction_at(code, destination)) ? 4 : 0);
    uint32_t adrp = instruction_at(code, pc), ldr = instruction_at(code, pc + 4);
    if (!is_adrp_x16(adrp) || !is_ldr_x17(ldr))
        return destination;
    uintptr_t pages = (uintptr_t)signed_field(adrp, 5, 19) * 4 + (adrp >> 29 & 3);
    code->at = (pc / 4096 + pages) * 4096 + (ldr >> 10 & 0xfff) * 8;
    return cfi_unsigned(code, 8);
}

bool arch_follows_call(struct cfi_reader *code, uintptr_t pc, uintptr_t *target) {
    uint32_t instruction = instruction_at(code, pc - 4);
    *target = 0;
    if ((instruction & 0xfc000000) != 0x94000000) /* bl */
        return is_blr(instruction);
    *target = follow_plt(code, pc - 4 + (uintptr_t)signed_field(instruction, 0, 26) * 4);
    return true;
}

static bool loads_stub_target(uint32_t instruction) {
    return is_adrp_x16(instruction) || is_ldr_x17(instruction) || is_add_x16(instruction);
}

/* Whether this is in the PLT's header, after its push of two registers. */
static bool follows_plt_push(struct cfi_reader *code, uintptr_t pc) {
    uint32_t earlier = instruction_at(code, pc -= 4);
    for (int i = 0; i < 3 && loads_stub_target(earlier); i++)
        earlier = instruction_at(code, pc -= 4);
    return earlier == PUSH_X16_LR;
}

bool arch_read_exit(struct cfi_reader *code, uintptr_t pc, struct cfi_row *row) {
    memset(row, 0, sizeof *row);
    row->cfa_register = REGISTER_SP;
    row->cfa_offset = follows_plt_push(code, pc) ? 16 : 0;
    row->return_column = REGISTER_RETURN;
    bool link_is_lost = false;
    for (int i = 0; i < MAX_EXIT_INSTRUCTIONS; i++, pc += 4) {
        uint32_t next = instruction_at(code, pc);
        if (next == RET || next == BR_X16 || next == BR_X17 || (next & ~0x400u) == RETAA ||
            next == PUSH_X16_LR)
            return !link_is_lost;
        if ((next & 0xffc07fff) == 0xa9807bfd) /* stp x29, x30, [sp, #-size]!: the first push */
            return !link_is_lost && row->cfa_offset == 0;
        if ((next & 0xffc07fff) == 0xa8c07bfd && row->cfa_offset == 0) { /* the matching ldp */
            row->cfa_offset = (uint64_t)signed_field(next, 15, 7) * 8;
            row->columns[REGISTER_FP] = (struct cfi_column){CFI_AT_OFFSET, -row->cfa_offset};
            row->columns[REGISTER_RETURN] = (struct cfi_column){CFI_AT_OFFSET, 8 - row->cfa_offset};
            link_is_lost = false;
        } else if (is_blr(next) || next == MOV_FP_SP) {
            link_is_lost = true;
        } else if (!is_hint(next) && !loads_stub_target(next)) {
            return false;
        }
    }
    return false;
}

static bool is_branch(uint32_t instruction) { /* of any kind, or a system instruction */
    return (instruction & 0x1c000000) == 0x14000000 && !is_hint(instruction);
}

/* It clears the frame pointer and the link register, and runs straight on to its call. */
uintptr_t arch_find_entry(struct cfi_reader *code, uintptr_t address, uintptr_t lowest) {
    uintptr_t call = address - address % 4;
    for (uintptr_t pc = call - 4; pc > lowest && call - pc <= 4 * MAX_ENTRY_INSTRUCTIONS; pc -= 4) {
        uint32_t instruction = instruction_at(code, pc);
        if (!instruction || is_branch(instruction))
            break;
        if (instruction == CLEAR_LR && instruction_at(code, pc - 4) == CLEAR_FP)
            return pc - 4;
    }
    return 0;
}

/* The link register and the frame pointer serve instead. */
uintptr_t arch_read_kernel(struct cfi_reader *code, uintptr_t address, uintptr_t lowest,
                           struct cfi_machine *machine) {
    (void)code, (void)address, (void)lowest, (void)machine;
    return 0;
}

/* Frame records serve here. */
bool arch_read_prologue(struct cfi_reader *code, uintptr_t function, uintptr_t pc,
                        struct cfi_row *row) {
    (void)code, (void)function, (void)pc, (void)row;
    return false;
}

#endif
