/* The native unwinder. Safe in signal context, on many threads at once. */
#pragma once

#include "base/memory.h"

struct native_frame {
    uintptr_t address;        /* inside the instruction: a caller has its return address - 1 */
    uintptr_t sp, cfa;        /* the frame's part of the stack; cfa == sp if it is unknown */
    uint32_t module;          /* id, or 0 outside every module */
    uint32_t function_offset; /* address - start of its function; UINT32_MAX if unknown */
};

enum unwind_stop {
    UNWIND_ROOT,        /* reached the thread's first frame */
    UNWIND_DEPTH,       /* the output is full */
    UNWIND_NO_MODULE,   /* code outside every known module, and no usable frame pointer */
    UNWIND_NO_INFO,     /* no FDE covers the address, and no usable frame pointer */
    UNWIND_BAD_INFO,    /* malformed or unsupported CFI, or it needs an unknown register */
    UNWIND_BAD_READ,    /* the stack or the tables could not be read */
    UNWIND_NO_PROGRESS, /* the caller's frame does not lie above this one */
    UNWIND_STOPS
};

/* Working space for one walk at a time, so that the handler's stack stays small.
 * The caller provides unwind_scratch_size() bytes, zeroed at first and 16-byte aligned. */
struct unwind_scratch;
size_t unwind_scratch_size(void);

/* Worth calling a little ahead of a walk, if the last one was long ago. */
void unwind_prefetch(const struct unwind_scratch *);

uintptr_t unwind_context_sp(const void *ucontext);

/* Walk from an interrupted context, leaf first. Returns the number of frames, at least 1. */
size_t unwind_from_context(struct unwind_scratch *, struct memory *, const void *ucontext,
                           struct native_frame *out, size_t capacity, enum unwind_stop *);

/* The same for a thread that waits in a system call, of which only pc and sp are known. */
size_t unwind_from_syscall(struct unwind_scratch *, struct memory *, uintptr_t pc, uintptr_t sp,
                           struct native_frame *out, size_t capacity, enum unwind_stop *);
