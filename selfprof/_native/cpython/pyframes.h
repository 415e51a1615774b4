/* Reads one thread's Python stack. Signal context. */
#pragma once

#include "base/records.h"
#include "cpython/bytecode.h"
#include "cpython/pycode.h"

#define NO_ANCHOR UINTPTR_MAX

struct python_frame {
    uint64_t key;         /* of the code; 0 for a frame that should not be shown */
    uint32_t instruction; /* index, or NO_INSTRUCTION */
    uintptr_t anchor;     /* an address in the C frame of the eval call that runs it */
    struct frame callee;  /* see callees.h; its key is 0 if there is none */

    /* For pyframes.c and callees.c alone. */
    uintptr_t address, code, instruction_address;
    struct code_context context;
    int32_t bytecode_copy;
    bool on_data_stack, opens_chunk, is_proven, renders_node;
};

struct python_stack {
    size_t count;
    size_t cut_at; /* frames are missing before this index; SIZE_MAX if none are */
    bool partial;  /* the interpreter was mid-change: frames may be missing at the leaf */
    struct python_frame frames[MAX_PYTHON_FRAMES]; /* leaf first */

    /* Room for copies of the interpreter's structures, which the handler's stack has not. */
    _Alignas(16) char buffers[2][512];
    struct python_frame roots[PYTHON_ROOT_FRAMES];
    struct bytecode_space bytecode;
};

/* `state` is the thread's PyThreadState, or 0. */
void pyframes_read(struct python_stack *, struct memory *, uintptr_t state);

/* What a suspended greenlet has saved. Part of its C stack may have been moved to the heap. */
struct suspended_stack {
    uintptr_t frame, chunk, chunk_top;
    uintptr_t moved_from, moved_to, moved_size;
};

/* Finds no frames unless they form a whole chain. Their anchors mean nothing. */
void pyframes_read_suspended(struct python_stack *, struct memory *,
                             const struct suspended_stack *);

/* The innermost function of a thread that may be running, which `memory` must copy from. The
 * frame is of kind KIND_PYTHON, and its key is 0 if none was caught. Overwrites the stack. */
struct frame pyframes_glimpse(struct python_stack *, struct memory *, uintptr_t state);
