#include "unwind/cfi.h"

#if defined(__x86_64__)

#include <string.h>

enum {
    ENDBR64 = 0xfa1e0ff3,
    BND = 0xf2,
    ENCODED_RSP = 4,
    LONGEST_CALL = 7,
    MAX_EXIT_INSTRUCTIONS = 24,
    MAX_ENTRY = 48,
    MAX_BEFORE_PROLOGUE = 512,

    KERNEL_ALIGNMENT = 512,
    KERNEL_PROLOGUE = 96, /* by here, the registers are saved */
    MAX_KERNEL = 96 << 10,
};

static void jump(struct cfi_reader *code, uintptr_t pc) {
    code->status = CFI_OK;
    cfi_seek(code, pc, UINTPTR_MAX);
}

/* Consumes these bytes, the first one lowest, if they come next. */
static bool accept(struct cfi_reader *code, uint64_t bytes, unsigned size) {
    uintptr_t start = code->at;
    for (unsigned i = 0; i < size; i++) {
        if (cfi_byte(code) != (uint8_t)(bytes >> 8 * i)) {
            code->at = start;
            return false;
        }
    }
    return code->status == CFI_OK;
}

bool arch_is_sigreturn(struct cfi_reader *code, uintptr_t pc) {
    jump(code, pc);
    return accept(code, 0x0fc0c748, 7) && accept(code, 0x050f, 2); /* mov $15, %rax; syscall */
}

/* Where the slot that the next four bytes point to, relative to rip, leads. */
static uintptr_t follow_slot(struct cfi_reader *code) {
    uintptr_t distance = (uintptr_t)cfi_signed(code, 4);
    code->at += distance;
    return cfi_unsigned(code, 8);
}

/* The length of a `call *operand` without its prefix, or 0 if these bytes are no such call. */
static unsigned indirect_call_size(uint64_t bytes) {
    unsigned mode = bytes >> 14 & 3, operand = bytes >> 8 & 7, base = bytes >> 16 & 7;
    if ((bytes & 0x38ff) != 0x10ff)
        return 0;
    if (mode == 3)
        return 2;
    bool absolute = mode == 0 && (operand == 4 ? base : operand) == 5;
    return 2 + (operand == 4) + (mode == 2 || absolute ? 4 : mode);
}

bool arch_follows_call(struct cfi_reader *code, uintptr_t pc, uintptr_t *target) {
    *target = 0;
    jump(code, pc - LONGEST_CALL);
    uint64_t before = cfi_unsigned(code, LONGEST_CALL);
    if (code->status != CFI_OK) { /* generated code may begin with a call, at the edge of a page */
        jump(code, pc - 2);
        before = cfi_unsigned(code, 2) << 8 * (LONGEST_CALL - 2);
    }
    if ((uint8_t)(before >> 16) == 0xe8) {
        uintptr_t destination = pc + (uintptr_t)(int32_t)(before >> 24);
        jump(code, destination);
        accept(code, ENDBR64, 4);
        accept(code, BND, 1);
        *target = accept(code, 0x25ff, 2) ? follow_slot(code) : destination;
        if (code->status == CFI_OK)
            return true;
        jump(code, pc);
        *target = 0;
    }
    for (unsigned size = 2; size <= LONGEST_CALL; size++)
        if (indirect_call_size(before >> 8 * (LONGEST_CALL - size)) == size)
            return true;
    return false;
}

static unsigned dwarf_number(unsigned encoded) {
    static const uint8_t numbers[16] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    return numbers[encoded];
}

/* While an exit is read, the row's CFA stands for rsp, and its offsets count from the same
 * register. */
static void restore(struct cfi_row *row, unsigned encoded, uint64_t offset) {
    row->columns[dwarf_number(encoded)] = (struct cfi_column){CFI_AT_OFFSET, offset};
}

static bool read_load(struct cfi_reader *code, struct cfi_row *row) { /* mov byte(%rsp), %reg */
    uintptr_t start = code->at;
    uint32_t bytes = (uint32_t)cfi_unsigned(code, 4);
    unsigned encoded = (bytes >> 19 & 7) + (bytes & 4) * 2;
    if ((bytes & 0xff87fffb) != 0x24048b48 || encoded == ENCODED_RSP) {
        jump(code, start);
        return false;
    }
    restore(row, encoded, row->cfa_offset + (bytes & 0x400000 ? (uint64_t)cfi_signed(code, 1) : 0));
    return true;
}

static void read_stack_switch(struct cfi_reader *code, struct cfi_row *row) { /* mov %reg, %rsp */
    uintptr_t start = code->at;
    uint32_t bytes = (uint32_t)cfi_unsigned(code, 3);
    if ((bytes & 0xc7fffb) == 0xc48948)
        row->cfa_register = dwarf_number((bytes >> 19 & 7) + (bytes & 4) * 2);
    else
        jump(code, start);
}

static bool read_pop(struct cfi_reader *code, struct cfi_row *row) {
    uintptr_t start = code->at;
    unsigned high = accept(code, 0x41, 1) ? 8 : 0, opcode = cfi_byte(code);
    if ((opcode & 0xf8) != 0x58 || high + (opcode & 7) == ENCODED_RSP) {
        code->at = start;
        return false;
    }
    restore(row, high + (opcode & 7), row->cfa_offset);
    row->cfa_offset += 8;
    return true;
}

static bool read_stack_adjustment(struct cfi_reader *code, struct cfi_row *row) {
    if (accept(code, 0xc48348, 3)) /* add $byte, %rsp */
        row->cfa_offset += (uint64_t)cfi_signed(code, 1);
    else if (accept(code, 0xc48148, 3)) /* add $long, %rsp */
        row->cfa_offset += (uint64_t)cfi_signed(code, 4);
    else if (accept(code, 0xec8348, 3)) /* sub $byte, %rsp */
        row->cfa_offset -= (uint64_t)cfi_signed(code, 1);
    else
        return false;
    return true;
}

static bool read_harmless(struct cfi_reader *code) {
    return accept(code, ENDBR64, 4) || accept(code, 0x90, 1) /* nop */ ||
           accept(code, 0x77f8c5, 3) /* vzeroupper */ || accept(code, 0xc031, 2) /* zero eax */ ||
           accept(code, 0xd0ff, 2) /* call *%rax */ || accept(code, 0xd1ff, 2) /* call *%rcx */;
}

static bool finish_exit(struct cfi_reader *code, struct cfi_row *row) {
    row->columns[REGISTER_RETURN] = (struct cfi_column){CFI_AT_OFFSET, row->cfa_offset};
    row->cfa_offset += 8;
    for (unsigned number = 0; number < REGISTERS; number++)
        row->columns[number].operand -= row->cfa_offset;
    return code->status == CFI_OK;
}

bool arch_read_exit(struct cfi_reader *code, uintptr_t pc, struct cfi_row *row) {
    memset(row, 0, sizeof *row);
    row->cfa_register = REGISTER_SP;
    row->return_column = REGISTER_RETURN;
    jump(code, pc);
    accept(code, ENDBR64, 4);
    if (accept(code, 0xe5894855, 4)) /* push %rbp; mov %rsp, %rbp: a function's first bytes */
        return finish_exit(code, row);
    if (accept(code, 0xe58948, 3)) { /* between those two */
        row->cfa_offset = 8;
        return finish_exit(code, row);
    }
    read_stack_switch(code, row);
    for (int i = 0; i < MAX_EXIT_INSTRUCTIONS; i++) {
        if (read_harmless(code) || read_pop(code, row) || read_stack_adjustment(code, row) ||
            read_load(code, row))
            continue;
        accept(code, BND, 1);
        /* ret, or the jump through a slot that a PLT stub makes */
        return (accept(code, 0xc3, 1) || accept(code, 0x25ff, 2)) && finish_exit(code, row);
    }
    return false;
}

/* LLVM saves registers in this order. Returns whether it has found any, or a frame being made. */
static bool read_saves(struct cfi_reader *code, uintptr_t pc, struct cfi_row *row) {
    static const uint8_t order[] = {5, 15, 14, 13, 12, 3};
    row->cfa_offset = 8;
    for (size_t i = 0; i < sizeof order && code->at < pc; i++) {
        unsigned opcode = 0x50 + (order[i] & 7u);
        if (!(order[i] < 8 ? accept(code, opcode, 1) : accept(code, opcode << 8 | 0x41, 2)))
            continue;
        row->cfa_offset += 8;
        restore(row, order[i], -row->cfa_offset);
        if (i == 0 && code->at < pc && accept(code, 0xe58948, 3)) /* mov %rsp, %rbp */
            row->cfa_register = REGISTER_FP;
    }
    if (code->at < pc && accept(code, 0xec8348, 3)) /* sub $byte, %rsp */
        row->cfa_offset += (uint64_t)cfi_signed(code, 1);
    else if (code->at < pc && accept(code, 0xec8148, 3)) /* sub $long, %rsp */
        row->cfa_offset += (uint64_t)cfi_signed(code, 4);
    else if (code->at < pc && accept(code, 0x50, 1)) /* push %rax, to align the stack */
        row->cfa_offset += 8;
    return row->cfa_offset > 8;
}

/* The prologue may come after an early exit. There, one or two bytes that look like it prove
 * nothing. */
bool arch_read_prologue(struct cfi_reader *code, uintptr_t function, uintptr_t pc,
                        struct cfi_row *row) {
    for (uintptr_t start = function;; start++) {
        memset(row, 0, sizeof *row);
        row->cfa_register = REGISTER_SP;
        jump(code, start);
        bool is_bare = start >= pc || start - function > MAX_BEFORE_PROLOGUE;
        if (read_saves(code, is_bare ? start : pc, row) ? start == function || code->at > start + 2
                                                        : is_bare)
            break;
    }
    row->return_column = REGISTER_RETURN;
    row->columns[REGISTER_RETURN] = (struct cfi_column){CFI_AT_OFFSET, (uint64_t)-8};
    jump(code, pc);
    if (row->cfa_register == REGISTER_FP)
        row->cfa_offset = 16;
    else if (row->cfa_offset > 8 && (accept(code, 0xc48348, 3) || accept(code, 0xc48148, 3))) {
        jump(code, pc);
        read_stack_adjustment(code, row);
    }
    return code->status == CFI_OK;
}

/* It begins `xor %ebp, %ebp; mov %rdx, %r9`, and has a hlt after its call. */
uintptr_t arch_find_entry(struct cfi_reader *code, uintptr_t address, uintptr_t lowest) {
    jump(code, address + 1);
    if (!accept(code, 0xf4, 1))
        return 0;
    for (uintptr_t start = address; start >= lowest && address - start <= MAX_ENTRY; start--) {
        jump(code, start);
        if (accept(code, 0xd18949ed31, 5))
            return start;
    }
    return 0;
}

/* The frame size, if the code begins `sub $size, %rsp; mov %rbx, (%rsp)`. Else 0. */
static uint64_t kernel_frame_size(struct cfi_reader *code, uintptr_t start) {
    jump(code, start);
    accept(code, ENDBR64, 4);
    unsigned width = accept(code, 0xec8348, 3) ? 1 : accept(code, 0xec8148, 3) ? 4 : 0;
    uint64_t size = cfi_unsigned(code, width);
    return accept(code, 0x241c8948, 4) ? size : 0;
}

/* The position of the next `mov (%rsp), %rbx`, or 0. */
static uintptr_t find_kernel_epilogue(struct cfi_reader *code) {
    uint32_t last_four = 0;
    for (int i = 0; i < MAX_KERNEL && code->status == CFI_OK; i++) {
        last_four = last_four >> 8 | (uint32_t)cfi_byte(code) << 24;
        if (last_four == 0x241c8b48)
            return code->at - 4;
    }
    return 0;
}

/* OpenBLAS's kernels have no FDE and compute with rbp, but they all open and close alike. */
uintptr_t arch_read_kernel(struct cfi_reader *code, uintptr_t address, uintptr_t lowest,
                           struct cfi_machine *machine) {
    uintptr_t start = address - address % KERNEL_ALIGNMENT;
    uint64_t size;
    for (;; start -= KERNEL_ALIGNMENT) {
        if (start < lowest || address - start > MAX_KERNEL)
            return 0;
        if ((size = kernel_frame_size(code, start)) != 0)
            break;
    }
    uintptr_t epilogue = find_kernel_epilogue(code);
    struct cfi_row *row = &machine->row;
    machine->start = start + KERNEL_PROLOGUE;
    if (address < machine->start || address >= epilogue)
        return 0;
    /* A kernel that aligns its stack keeps the old rsp in a register. */
    bool switches = arch_read_exit(code, epilogue - 3, row) && row->cfa_register != REGISTER_SP;
    machine->end = epilogue;
    return (switches || arch_read_exit(code, epilogue, row)) && row->cfa_offset == size + 8 ? start
                                                                                            : 0;
}

#endif
