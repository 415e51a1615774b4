#include "sampling/waits.h"

#include <stdlib.h>
#include <string.h>

#include "base/procfs.h"
#include "cpython/locks.h"
#include "cpython/pystate.h"
#include "sampling/kernel.h"
#include "sampling/threads.h"

uint64_t waits_fingerprint(const struct thread *thread) {
    return kernel_traits()->is_gvisor ? pystate_fingerprint(thread->python_state) : 0;
}

static void name_holder(struct stack *stack, struct sample_record *wait, uintptr_t state) {
    memory_begin(&stack->memory, 0, 0, true);
    wait->holder_tid = (uint32_t)pystate_tid(state);
    wait->holder = pyframes_glimpse(&stack->python, &stack->memory, state);
}

void waits_find_lock_holder(struct stack *stack, struct sample_record *wait) {
    memory_begin(&stack->memory, 0, 0, true);
    pid_t tid = locks_holder(&stack->memory, wait->lock);
    const struct thread *holder = tid > 0 ? threads_find(tid) : NULL;
    wait->holder = (struct frame){0};
    if (holder && pystate_tid(holder->python_state) == tid)
        name_holder(stack, wait, holder->python_state);
    wait->holder_tid = holder ? (uint32_t)tid : 0;
}

struct sample_record *waits_read(struct stack *stack, const struct thread *thread, int64_t cpu_ns,
                                 uint64_t *fingerprint, bool even_if_runnable) {
    clockid_t clock = thread_clock(thread->tid, CLOCK_EXACT);
    if (clock_ns(clock) != cpu_ns)
        return NULL;
    /* Under gVisor, /proc is slow, and tells nothing of a wait. */
    bool is_gvisor = kernel_traits()->is_gvisor;
    struct thread_status status =
        is_gvisor ? (struct thread_status){0} : procfs_status(thread->tid);
    if ((status.runnable && !even_if_runnable) || clock_ns(clock) != cpu_ns)
        return NULL;
    /* A thread cannot end while we hold `threads_lock`, so its own stack can be read directly. */
    bool pinned = status.sp >= thread->stack_low && status.sp < thread->stack_high;
    memory_begin(&stack->memory, status.sp, pinned ? thread->stack_high : status.sp, true);
    struct memory_copies *copies = stack->memory.copies = malloc(sizeof *copies);
    if (copies)
        memset(copies->addresses, 0, sizeof copies->addresses);
    stack->memory.syscalls_left += 16 * MAX_PYTHON_FRAMES;
    stack->native_count = 0;
    if (config.native && status.pc)
        stack->native_count = unwind_from_syscall(
            (struct unwind_scratch *)stack->unwind_scratch, &stack->memory, status.pc, status.sp,
            stack->native, MAX_NATIVE_FRAMES, &stack->native_stop);
    *fingerprint = waits_fingerprint(thread);
    stack_complete(stack, thread->python_state);
    stack_add_caller(stack, __atomic_load_n(&thread->caller, __ATOMIC_SEQ_CST));
    stack->memory.copies = NULL;
    free(copies);
    bool ran = clock_ns(clock) != cpu_ns || waits_fingerprint(thread) != *fingerprint;
    struct sample_record *wait = !ran ? malloc(stack_record_size(stack, 0)) : NULL;
    if (!wait)
        return NULL;
    *wait = (struct sample_record){
        .tid = (uint32_t)thread->tid,
        .count = 1,
        .transfers = status.transfers,
        .state = status.runnable                ? STATE_RUNNABLE
                 : pystate_is_gil(status.futex) ? STATE_GIL
                                                : STATE_BLOCKED,
    };
    stack_write(stack, 0, wait);
    uintptr_t holder = wait->state == STATE_GIL ? pystate_gil_holder() : 0;
    if (holder && holder != thread->python_state)
        name_holder(stack, wait, holder);
    if (wait->state == STATE_BLOCKED && status.futex)
        wait->lock = locks_find(&stack->memory, status.futex, status.sp, &stack->python);
    if (wait->lock.kind)
        waits_find_lock_holder(stack, wait);
    return wait;
}
