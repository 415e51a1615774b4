/* One thread's whole stack: native and Python frames merged, with its labels. Signal context. */
#pragma once

#include "cpython/pyframes.h"
#include "unwind/unwind.h"

/* Everything that taking one sample needs. It is far too large for a signal stack. */
struct stack {
    size_t frame_count, label_size, caller_size; /* the result */
    uint64_t step;
    struct memory memory;
    size_t native_count;
    enum unwind_stop native_stop;
    struct frame frames[MAX_FRAMES];
    char labels[MAX_LABEL_BYTES];
    struct frame kernel_frames[MAX_KERNEL_FRAMES];
    struct native_frame native[MAX_NATIVE_FRAMES];
    struct python_stack python;
    struct {
        struct sample_record header;
        char rest[MAX_FRAMES * sizeof(struct frame) + MAX_LABEL_BYTES];
    } caller;
    struct python_stack driver; /* of the coroutine that switched to the running greenlet */
    _Alignas(64) char unwind_scratch[];
};

/* Not signal context. Zeroed pages that cost nothing until they are used; NULL without memory. */
struct stack *stack_allocate(size_t count);
struct stack *stack_at(struct stack *first, size_t index);

/* Marks the first free one of `count` stacks as in use. Returns its index, or -1. */
static inline int stack_claim(bool *in_use, int count) {
    for (int i = 0; i < count; i++)
        if (!__atomic_load_n(&in_use[i], __ATOMIC_RELAXED) &&
            !__atomic_exchange_n(&in_use[i], true, __ATOMIC_SEQ_CST))
            return i;
    return -1;
}

/* Add the Python frames and labels of thread state `state` to the native frames that the caller
 * has put in `native` (there may be none), giving `frames` and `labels`. */
void stack_complete(struct stack *, uintptr_t state);

/* Add the caller that the thread is working for, which may be NULL. */
void stack_add_caller(struct stack *, const struct sample_record *caller);

/* A sample of this stack, with the first `kernel_count` kernel frames as its leaf: its size, and
 * writing it after its header, or to the ring. */
size_t stack_record_size(const struct stack *, size_t kernel_count);
void stack_write(const struct stack *, size_t kernel_count, struct sample_record *);
void stack_submit(const struct stack *, size_t kernel_count, const struct sample_record *header);
