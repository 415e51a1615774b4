/* Reading the stack of a thread that is off the CPU, without signalling it. Not signal context. */
#pragma once

#include "sampling/stack.h"
#include "sampling/thread.h"

/* Under gVisor a clock moves in steps of 10 ms, and so misses a thread that runs only briefly.
 * There this changes when the thread's Python code moves on. Elsewhere it is 0. */
uint64_t waits_fingerprint(const struct thread *);

/* Returns where the thread waits, as a sample with no time, which the caller frees. Returns NULL if
 * the thread has run since its CLOCK_EXACT stood at `cpu_ns`. A thread that only waits for a CPU is
 * read only if `even_if_runnable` is set.
 *
 * The stack has Python frames if `python_state` is set, and the descriptions of their code go to
 * the ring. If the stack was read, the thread's fingerprint is stored in `fingerprint`. The caller
 * must hold `threads_lock`. */
struct sample_record *waits_read(struct stack *scratch, const struct thread *, int64_t cpu_ns,
                                 uint64_t *fingerprint, bool even_if_runnable);

/* Set the wait's holder to whoever has its `lock` now. It needs `threads_lock`. */
void waits_find_lock_holder(struct stack *scratch, struct sample_record *wait);
