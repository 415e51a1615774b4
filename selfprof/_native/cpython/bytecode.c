#include "cpython/cpython.h"

#include "cpython/bytecode.h"
#include "cpython/objects.h"

static struct sp_opcode opcodes[256];

void sp_set_opcode(uint8_t number, const struct sp_opcode *opcode) {
    opcodes[number] = *opcode;
}

static int effect_of(const struct sp_opcode *opcode, uint32_t argument) {
    return opcode->effects[argument & 15] + opcode->effect_of_16 * (int)(argument >> 4 & 15) +
           opcode->effect_of_256 * (int)(argument >> 8 & 0xffff);
}

static void note_depth(struct bytecode_space *space, size_t last, size_t target, int depth) {
    if (target <= last && depth >= 0 && depth < NO_CALL)
        space->depths[target] = (uint8_t)(depth + 1);
}

/* An entry of the exception table is four numbers: start, size, target, and twice the depth plus
 * whether the instruction's index is pushed. Each has six bits a byte, the highest first. */
static bool note_handlers(struct bytecode_space *space, struct memory *memory,
                          const PyCodeObject *code, size_t last) {
    struct text table;
    if (!text_of_bytes(memory, (uintptr_t)code->co_exceptiontable, false, &table))
        return false;
    table = text_head(table, sizeof space->handlers);
    if (!memory_read_checked(memory, table.data, space->handlers, table.size))
        return false;
    uint32_t number = 0, previous = 0, numbers = 0;
    for (size_t i = 0; i < table.size; i++) {
        number = number << 6 | (space->handlers[i] & 63);
        if (space->handlers[i] & 64)
            continue;
        if (++numbers % 4 == 0 && number < 2 * NO_CALL)
            note_depth(space, last, previous, (int)((number >> 1) + (number & 1) + 1));
        previous = number;
        number = 0;
    }
    return true;
}

/* One pass will do, since the compiler's backward jumps lead only to code that is also reached from
 * above. A call leaves its result where its callable was. */
static int trace_to_call(struct bytecode_space *space, size_t last) {
    uint32_t argument = 0;
    for (size_t at = 0, next; at <= last; at = next) {
        const struct sp_opcode *opcode = &opcodes[space->instructions[at][0]];
        if (opcode->flow == SP_UNKNOWN)
            return -1;
        next = at + 1 + opcode->caches;
        argument = argument << 8 | space->instructions[at][1];
        if (space->depths[at]) {
            int before = space->depths[at] - 1, after = before + effect_of(opcode, argument);
            int slot = after - opcode->call_leaves;
            if (at == last && opcode->call_leaves && slot >= 0 && slot < NO_CALL)
                return slot;
            if (opcode->flow == SP_BRANCHES || opcode->flow == SP_JUMPS)
                note_depth(space, last, next + argument, before + opcode->effect_of_jump);
            if (opcode->flow != SP_JUMPS && opcode->flow != SP_LEAVES)
                note_depth(space, last, next, after);
        }
        if (opcode->flow != SP_EXTENDS)
            argument = 0;
    }
    return NO_CALL;
}

int bytecode_call_slot(struct bytecode_space *space, struct memory *memory, uintptr_t address,
                       const void *header, uint32_t instruction) {
    uintptr_t bytecode = address + CODE_HEADER_SIZE;
    uint8_t opcode;
    if (instruction >= MAX_TRACED_INSTRUCTIONS)
        return NO_CALL;
    memory->syscalls_left += 24;
    if (!memory_read_checked(memory, bytecode + 2 * instruction, &opcode, 1))
        return -1;
    if (opcodes[opcode].flow != SP_UNKNOWN && !opcodes[opcode].call_leaves)
        return NO_CALL;
    memset(space->depths, 0, instruction + 1);
    note_depth(space, instruction, 0, 0);
    if (!memory_read_checked(memory, bytecode, space->instructions, 2 * (instruction + 1)) ||
        !note_handlers(space, memory, header, instruction))
        return -1;
    return trace_to_call(space, instruction);
}
