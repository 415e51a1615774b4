#include "cpython/cpython.h"

#include "cpython/builtins.h"
#include "cpython/callees.h"
#include "cpython/templates.h"

static struct frame builtin_called_by(struct python_stack *stack, struct memory *memory,
                                      const struct python_frame *frame) {
    memory->syscalls_left += 2;
    struct call_site call = {
        .frame = frame->address,
        .code = frame->code,
        .header =
            look_at(memory, frame->code, CODE_HEADER_SIZE, stack->buffers[1], frame->is_proven),
        .key = frame->key,
        .instruction = frame->instruction,
        .is_proven = frame->is_proven,
    };
    uint64_t key = call.header ? builtins_key(&stack->bytecode, memory, &call) : 0;
    enum role role = frame == stack->frames ? ROLE_LEAF : ROLE_BETWEEN;
    return (struct frame){key, 0, frame_tag(KIND_BUILTIN, role, 0)};
}

__attribute__((noinline)) void callees_find(struct python_stack *stack, struct memory *memory,
                                            bool with_builtins) {
    for (size_t i = 0, found = 0; i < stack->count && found < MAX_CALLEES; i++) {
        struct python_frame *frame = &stack->frames[i];
        if (!frame->key || frame->instruction == NO_INSTRUCTION)
            continue;
        /* A frame whose callee runs in the same eval call has called it directly. */
        bool calls_c = i > 0 ? frame->anchor != frame[-1].anchor : !stack->partial;
        if (frame->renders_node && i > 0)
            frame->callee = templates_django_node(memory, frame->address, frame->is_proven);
        else if (with_builtins && calls_c)
            frame->callee = builtin_called_by(stack, memory, frame);
        found += frame->callee.key != 0;
    }
}
