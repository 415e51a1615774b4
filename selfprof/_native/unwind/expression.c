#include "unwind/expression.h"

enum {
    OP_DEREF = 0x06,
    OP_CONST1U = 0x08, /* then 1S, 2U, 2S, 4U, 4S and 8U */
    OP_CONST8S = 0x0f,
    OP_CONSTU = 0x10,
    OP_CONSTS = 0x11,
    OP_DUP = 0x12,
    OP_DROP = 0x13,
    OP_OVER = 0x14,
    OP_PICK = 0x15,
    OP_SWAP = 0x16,
    OP_ROT = 0x17,
    OP_ABS = 0x19,
    OP_AND = 0x1a,
    OP_DIV = 0x1b,
    OP_MINUS = 0x1c,
    OP_MOD = 0x1d,
    OP_MUL = 0x1e,
    OP_NEG = 0x1f,
    OP_NOT = 0x20,
    OP_OR = 0x21,
    OP_PLUS = 0x22,
    OP_PLUS_UCONST = 0x23,
    OP_SHL = 0x24,
    OP_SHR = 0x25,
    OP_SHRA = 0x26,
    OP_XOR = 0x27,
    OP_BRA = 0x28,
    OP_EQ = 0x29,
    OP_GE = 0x2a,
    OP_GT = 0x2b,
    OP_LE = 0x2c,
    OP_LT = 0x2d,
    OP_NE = 0x2e,
    OP_SKIP = 0x2f,
    OP_LIT0 = 0x30,
    OP_LIT31 = 0x4f,
    OP_BREG0 = 0x70,
    OP_BREG31 = 0x8f,
    OP_BREGX = 0x92,
    OP_DEREF_SIZE = 0x94,
    OP_NOP = 0x96,

    MAX_OPERATIONS = 128, /* branches can go backwards */
};

static void enter(struct cfi_reader *reader, uintptr_t position) {
    cfi_seek(reader, position, UINTPTR_MAX);
    uint64_t length = cfi_uleb(reader);
    cfi_seek(reader, reader->at, reader->at + length);
}

bool expression_simplify(struct cfi_reader *reader, uintptr_t position,
                         struct simple_expression *simple) {
    enter(reader, position);
    uint8_t opcode = cfi_byte(reader);
    if (opcode < OP_BREG0 || opcode > OP_BREG31)
        return false;
    *simple = (struct simple_expression){opcode - OP_BREG0, (uint64_t)cfi_sleb(reader), 0, false};
    if (cfi_more(reader)) {
        if (cfi_byte(reader) != OP_DEREF)
            return false;
        simple->dereference = true;
    }
    if (cfi_more(reader)) {
        if (cfi_byte(reader) != OP_PLUS_UCONST)
            return false;
        simple->addend = cfi_uleb(reader);
    }
    return reader->status == CFI_OK && !cfi_more(reader);
}

static void push(struct expression_stack *stack, struct cfi_reader *reader, uint64_t value) {
    if (stack->depth == EXPRESSION_DEPTH)
        cfi_fail(reader, CFI_MALFORMED);
    else
        stack->values[stack->depth++] = value;
}

static uint64_t peek(struct expression_stack *stack, struct cfi_reader *reader, unsigned down) {
    if (down < stack->depth)
        return stack->values[stack->depth - 1 - down];
    cfi_fail(reader, CFI_MALFORMED);
    return 0;
}

static uint64_t pop(struct expression_stack *stack, struct cfi_reader *reader) {
    uint64_t value = peek(stack, reader, 0);
    stack->depth -= stack->depth > 0;
    return value;
}

static uint64_t combine(struct cfi_reader *reader, uint8_t opcode, uint64_t a, uint64_t b) {
    switch (opcode) {
    case OP_AND:
        return a & b;
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_PLUS:
        return a + b;
    case OP_MINUS:
        return a - b;
    case OP_MUL:
        return a * b;
    case OP_SHL:
        return b < 64 ? a << b : 0;
    case OP_SHR:
        return b < 64 ? a >> b : 0;
    case OP_SHRA:
        return (uint64_t)((int64_t)a >> (b < 64 ? b : 63));
    case OP_EQ:
        return a == b;
    case OP_NE:
        return a != b;
    case OP_GE:
        return (int64_t)a >= (int64_t)b;
    case OP_GT:
        return (int64_t)a > (int64_t)b;
    case OP_LE:
        return (int64_t)a <= (int64_t)b;
    case OP_LT:
        return (int64_t)a < (int64_t)b;
    case OP_DIV: /* the least integer divided by -1 traps, just as division by zero does */
        if (b != 0)
            return (int64_t)b == -1 ? -a : (uint64_t)((int64_t)a / (int64_t)b);
        break;
    case OP_MOD:
        if (b != 0)
            return a % b;
        break;
    }
    cfi_fail(reader, CFI_MALFORMED);
    return 0;
}

/* Moves the top of the stack below the `count` values under it. */
static void sink(struct expression_stack *stack, struct cfi_reader *reader, unsigned count) {
    uint64_t top = pop(stack, reader), second = pop(stack, reader);
    uint64_t third = count == 2 ? pop(stack, reader) : 0;
    push(stack, reader, top);
    if (count == 2)
        push(stack, reader, third);
    push(stack, reader, second);
}

static uint64_t load(struct cfi_reader *reader, struct memory *memory, uintptr_t address,
                     size_t size) {
    uint64_t value = 0;
    if (size > sizeof value)
        cfi_fail(reader, CFI_MALFORMED);
    else if (!memory_read_checked(memory, address, &value, size))
        cfi_fail(reader, CFI_UNREADABLE);
    return value;
}

/* The value that an operation pushes, once it has taken its operands. */
static uint64_t compute(struct expression_stack *stack, struct cfi_reader *reader, uint8_t opcode,
                        const struct registers *registers, struct memory *memory) {
    if (opcode >= OP_LIT0 && opcode <= OP_LIT31)
        return opcode - OP_LIT0;
    if (opcode >= OP_CONST1U && opcode <= OP_CONST8S) {
        unsigned size = 1u << (opcode - OP_CONST1U) / 2;
        return opcode & 1 ? (uint64_t)cfi_signed(reader, size) : cfi_unsigned(reader, size);
    }
    if ((opcode >= OP_BREG0 && opcode <= OP_BREG31) || opcode == OP_BREGX) {
        uint64_t number = opcode == OP_BREGX ? cfi_uleb(reader) : (uint64_t)(opcode - OP_BREG0);
        uintptr_t base = 0;
        cfi_fail(reader, registers_get(registers, memory, number, &base));
        return base + (uint64_t)cfi_sleb(reader);
    }
    switch (opcode) {
    case OP_CONSTU:
        return cfi_uleb(reader);
    case OP_CONSTS:
        return (uint64_t)cfi_sleb(reader);
    case OP_DUP:
        return peek(stack, reader, 0);
    case OP_OVER:
        return peek(stack, reader, 1);
    case OP_PICK:
        return peek(stack, reader, cfi_byte(reader));
    }
    uint64_t top = pop(stack, reader);
    switch (opcode) {
    case OP_DEREF:
        return load(reader, memory, top, sizeof top);
    case OP_DEREF_SIZE:
        return load(reader, memory, top, cfi_byte(reader));
    case OP_PLUS_UCONST:
        return top + cfi_uleb(reader);
    case OP_ABS:
        return (int64_t)top < 0 ? -top : top;
    case OP_NEG:
        return -top;
    case OP_NOT:
        return ~top;
    default:
        return combine(reader, opcode, pop(stack, reader), top);
    }
}

enum cfi_status expression_evaluate(struct expression_stack *stack, struct cfi_reader *reader,
                                    uintptr_t position, const struct registers *registers,
                                    struct memory *memory, const uintptr_t *cfa,
                                    uintptr_t *result) {
    enter(reader, position);
    uintptr_t start = reader->at;
    stack->depth = 0;
    if (cfa)
        push(stack, reader, *cfa);
    for (int i = 0; i < MAX_OPERATIONS && cfi_more(reader) && reader->at >= start; i++) {
        uint8_t opcode = cfi_byte(reader);
        if (opcode == OP_SKIP || opcode == OP_BRA) {
            int64_t distance = cfi_signed(reader, 2);
            if (opcode == OP_SKIP || pop(stack, reader) != 0)
                reader->at += (uintptr_t)distance;
        } else if (opcode == OP_DROP) {
            pop(stack, reader);
        } else if (opcode == OP_SWAP || opcode == OP_ROT) {
            sink(stack, reader, opcode == OP_ROT ? 2 : 1);
        } else if (opcode != OP_NOP) {
            push(stack, reader, compute(stack, reader, opcode, registers, memory));
        }
    }
    if (reader->at != reader->end)
        cfi_fail(reader, CFI_MALFORMED);
    *result = pop(stack, reader);
    return reader->status;
}
