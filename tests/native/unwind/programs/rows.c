/* Prints, in readelf's notation, the row for each address on stdin. Also checks that the small
 * rule made from a row does just what the row does. A program, or a library for an interpreter. */
#include "unwind/rule_lookup.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

enum {
    WORDS = 1 << 20
};

static struct lookup lookup;
static uintptr_t stack[WORDS];

static uintptr_t somewhere_in_the_stack(size_t seed) {
    return (uintptr_t)&stack[WORDS / 4 + seed * 7919 % (WORDS / 4)];
}

static void compare_rule_and_row(void) {
    struct memory memory;
    struct row_space space;
    struct registers by_rule = {.known = ALL_REGISTERS}, by_row;
    for (unsigned number = 0; number < REGISTERS; number++)
        by_rule.value[number] = somewhere_in_the_stack(number + 1);
    by_rule.value[REGISTER_SP] = somewhere_in_the_stack(0);
    by_row = by_rule;
    memory_begin(&memory, (uintptr_t)stack, (uintptr_t)(stack + WORDS), false);
    memory.syscalls_left = 0;
    assert(rule_apply(&lookup.found.rule, &by_rule, &memory) ==
           rule_apply_row(&lookup.machine.row, &lookup.tables, &space, &by_row, &memory));
    assert(by_rule.pc == by_row.pc);
    uintptr_t cfa = by_rule.value[REGISTER_SP], fp = somewhere_in_the_stack(REGISTER_FP + 1);
    if (lookup.found.rule.saved_base == REGISTER_FP && fp >= cfa)
        return; /* the rule knows better than GCC that these registers are restored */
    for (uint32_t left = CALLEE_SAVED | 1u << REGISTER_SP; left; left &= left - 1) {
        uintptr_t a = 0, b = 0;
        registers_get(&by_rule, &memory, __builtin_ctz(left), &a);
        registers_get(&by_row, &memory, __builtin_ctz(left), &b);
        assert(a == b);
    }
}

static void print_row(const struct cfi_row *row) {
    static const char *const formats[] = {
        [CFI_SAME] = " %u=s",
        [CFI_AT_OFFSET] = " %u=c%+ld",
        [CFI_IS_OFFSET] = " %u=v%+ld",
        [CFI_IN_REGISTER] = " %u=r%ld",
        [CFI_AT_EXPRESSION] = " %u=exp",
        [CFI_IS_EXPRESSION] = " %u=vexp",
    };
    printf(row->cfa_expression ? "exp" : "%lu%+ld", row->cfa_register, row->cfa_offset);
    for (unsigned number = 0; number < REGISTERS; number++)
        if (formats[row->columns[number].how])
            printf(formats[row->columns[number].how], number, row->columns[number].operand);
}

__attribute__((visibility("default"))) void print_rows(const char *name) {
    memory_init();
    modules_refresh();
    const struct module_info *module;
    for (uint32_t id = 1; !strstr((module = modules_describe(id))->path, name);)
        id++;
    for (size_t i = 0; i < WORDS; i++)
        stack[i] = somewhere_in_the_stack(i);
    for (uintptr_t address; scanf("%lx", &address) == 1;) {
        lookup_begin(&lookup);
        assert(lookup_module(&lookup, module->bias + address));
        assert(lookup_row(&lookup, module->bias + address) == CFI_OK);
        enum rule_kind kind = lookup.found.rule.kind;
        assert(kind != RULE_MISSING && kind != RULE_MALFORMED);
        if (rule_can_apply(&lookup.found.rule))
            compare_rule_and_row();
        printf("%s %lx %lx ", kind == RULE_ROW ? "slow" : "cached",
               lookup.machine.start - module->bias, lookup.machine.end - module->bias);
        print_row(&lookup.machine.row);
        printf("\n");
        lookup_end(&lookup);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    print_rows(argv[argc - 1]);
}
