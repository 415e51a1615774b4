#include "sampling/handler.h"

#include <errno.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/signals.h"
#include "cpython/progress.h"
#include "cpython/pystate.h"
#include "heap/duty.h"
#include "sampling/clock.h"
#include "sampling/own_threads.h"
#include "sampling/perf.h"
#include "sampling/stack.h"
#include "sampling/threads.h"

enum {
    WORK_AREAS = 128,    /* timers fire on all cores at the same tick */
    STACK_NEEDED = 2048, /* a test holds the compiler to it */
    MAX_CHAINS = 1024,
    SLOW_SHARE = 4,    /* a sample is slow if it takes over 1/4 of the time since the last one */
    SLOW_SAMPLES = 3,  /* after this many in a row, */
    QUIET_FACTOR = 10, /* we keep quiet for this many times its cost */
};

static struct stack *areas;
static bool in_use[WORK_AREAS];
static bool enabled;

static void release_area(int area) {
    __atomic_store_n(&in_use[area], false, __ATOMIC_RELEASE);
}

static void take_stack(struct stack *stack, const struct thread *thread, const void *context) {
    uintptr_t sp = unwind_context_sp(context);
    uintptr_t high = __atomic_load_n(&thread->stack_high, __ATOMIC_ACQUIRE);
    bool on_own_stack = sp < high && sp >= thread->stack_low;
    memory_begin(&stack->memory, sp, on_own_stack ? high : sp, false);
    stack->native_count = 0;
    if (config.native)
        stack->native_count =
            unwind_from_context((struct unwind_scratch *)stack->unwind_scratch, &stack->memory,
                                context, stack->native, MAX_NATIVE_FRAMES, &stack->native_stop);
    stack_complete(stack, pystate_current());
    stack_add_caller(stack, thread->caller);
    if (config.pools && !stack->python.count)
        own_threads_ask_for_look();
    if (config.native)
        count(&counters.unwind_stops[stack->native_stop], 1);
    if (stack->python.partial)
        count(&counters.partial_python_stacks, 1);
    if (stack->python.cut_at != SIZE_MAX)
        count(&counters.truncated_stacks, 1);
}

/* One signal may stand for several perf samples of one long system call. */
static void submit_chains(struct stack *stack, struct thread *thread,
                          struct sample_record *header) {
    int found;
    for (int i = 0; i < MAX_CHAINS && (found = perf_next_chain(thread, stack->kernel_frames)) >= 0;
         i++) {
        stack_submit(stack, (size_t)found, header);
        count(&counters.samples, 1);
    }
}

/* It is not inlined, so that its record is not on the C stack during the deep calls of a walk. */
__attribute__((noinline)) static void submit(struct stack *stack, struct thread *thread,
                                             int64_t weight, int64_t now) {
    struct sample_record header = {
        .time_ns = now,
        .weight = weight + thread->carried_weight,
        .tid = (uint32_t)thread->tid,
        .count = 1,
        .state = STATE_RUNNING,
        .collection = progress_collection(&stack->memory, pystate_current()),
    };
    thread->carried_weight = 0;
    if (thread->perf_ring) {
        submit_chains(stack, thread, &header);
    } else {
        stack_submit(stack, 0, &header);
        count(&counters.samples, 1);
    }
}

/* Waiting for a processor makes a sample look slow, and would use up a quiet spell. So after a slow
 * sample, times are the thread's CPU time, which takes a system call to read. */
static int64_t pacing_clock_ns(const struct thread *thread) {
    return clock_ns(thread->slow_samples ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC);
}

static void back_off_if_slow(struct thread *thread, int64_t began) {
    int64_t now = pacing_clock_ns(thread), cost = now - began;
    count(&counters.handler_ns, (uint64_t)cost);
    bool was_slow = thread->slow_samples > 0;
    bool slow = cost * SLOW_SHARE > now - thread->last_sample_ns ||
                (thread->slow_samples >= SLOW_SAMPLES && config.event == SP_CPU &&
                 cost * SLOW_SHARE > config.period);
    thread->slow_samples = slow ? thread->slow_samples + 1 : 0;
    thread->last_sample_ns = slow == was_slow ? now : pacing_clock_ns(thread);
    thread->quiet_until_ns = thread->slow_samples >= SLOW_SAMPLES ? now + QUIET_FACTOR * cost : 0;
}

__attribute__((noinline)) static void sample(struct stack *stack, struct thread *thread,
                                             int64_t weight, int64_t now, const void *context) {
    int64_t began = thread->slow_samples ? pacing_clock_ns(thread) : now;
    if (began < thread->quiet_until_ns) {
        count(&counters.backed_off, 1);
        if (thread->perf_ring) /* they must not end up under the next sample's callers */
            perf_drop_chains(thread);
        else
            thread->carried_weight += weight;
        return;
    }
    duty_tick(weight);
    take_stack(stack, thread, context);
    submit(stack, thread, weight, now);
    own_threads_rouse();
    back_off_if_slow(thread, began);
}

static bool has_room(const struct thread *thread, const ucontext_t *context) {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    return here - (uintptr_t)context->uc_stack.ss_sp >= STACK_NEEDED &&
           here - thread->stack_low >= STACK_NEEDED;
}

static void handle_signal(int signal, siginfo_t *info, void *context) {
    (void)signal;
    int saved_errno = errno;
    int area = stack_claim(in_use, WORK_AREAS);
    if (!__atomic_load_n(&enabled, __ATOMIC_SEQ_CST)) {
        /* A late signal. The handler stays installed, because the default action is fatal. */
    } else if (area < 0) {
        count(&counters.lost_no_scratch, 1);
    } else {
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        struct stack *stack = stack_at(areas, (size_t)area);
        unwind_prefetch((const struct unwind_scratch *)stack->unwind_scratch);
        struct thread *thread = threads_current();
        int64_t weight = thread ? clock_weigh(thread, info, context) : 0;
        if (weight && has_room(thread, context))
            sample(stack, thread, weight, now, context);
        else if (weight)
            count_lost(&counters.lost_small_stack, weight);
    }
    if (area >= 0)
        release_area(area);
    errno = saved_errno;
}

static struct stack *take_python_stack(int area) {
    struct stack *stack = stack_at(areas, (size_t)area);
    memory_begin(&stack->memory, 0, 0, false);
    stack->native_count = 0;
    stack_complete(stack, pystate_current());
    return stack;
}

void sp_sample_here(void) {
    int area = stack_claim(in_use, WORK_AREAS);
    if (area < 0)
        return;
    stack_submit(take_python_stack(area), 0, &(struct sample_record){.count = 1, .weight = 1});
    release_area(area);
}

void *handler_look_at_caller(void *(*use)(const struct stack *)) {
    int area = stack_claim(in_use, WORK_AREAS);
    if (area < 0)
        return NULL;
    void *result = NULL;
    if (__atomic_load_n(&enabled, __ATOMIC_SEQ_CST)) {
        struct stack *stack = take_python_stack(area);
        size_t own = 0;
        while (own < stack->frame_count && frame_kind(&stack->frames[own++]) != KIND_PYTHON)
            continue;
        stack->frame_count -= own;
        memmove(stack->frames, stack->frames + own, stack->frame_count * sizeof *stack->frames);
        result = use(stack);
    }
    release_area(area);
    return result;
}

bool handler_owns(int signal) {
    struct sigaction current;
    return sigaction(signal, NULL, &current) == 0 && current.sa_sigaction == handle_signal;
}

/* The C library cancels threads with a signal that sigfillset omits and sigaddset refuses. A thread
 * cancelled in our handler would leave its record open, and the ring blocked for good. */
static void add_library_signals(sigset_t *signals) {
    enum {
        FIRST = 32
    };
    for (int signal = FIRST; signal < SIGRTMIN; signal++)
        *(uint64_t *)signals |= UINT64_C(1) << (signal - 1);
}

bool sp_claim_signal(int signal) {
    struct sigaction action;
    if (sigaction(signal, NULL, &action) != 0 ||
        (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN && !handler_owns(signal)))
        return false;
    /* No other handler may interrupt ours: it could jump out, fork or exit. But the kernel answers
     * a fault whose signal is blocked by killing the process, without its crash handler. */
    action = (struct sigaction){.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    action.sa_sigaction = handle_signal;
    fill_with_asynchronous_signals(&action.sa_mask);
    add_library_signals(&action.sa_mask);
    return sigaction(signal, &action, NULL) == 0;
}

bool handler_prepare(void) {
    progress_prepare();
    if (!areas)
        areas = stack_allocate(WORK_AREAS);
    return areas != NULL;
}

void handler_enable(void) {
    __atomic_store_n(&enabled, true, __ATOMIC_SEQ_CST);
}

bool handler_disable(void) {
    __atomic_store_n(&enabled, false, __ATOMIC_SEQ_CST);
    int64_t deadline = clock_ns(CLOCK_MONOTONIC) + 2 * SECOND;
    for (int i = 0; i < WORK_AREAS; i++) {
        while (__atomic_load_n(&in_use[i], __ATOMIC_SEQ_CST)) {
            if (clock_ns(CLOCK_MONOTONIC) > deadline)
                return false;
            usleep(50);
        }
    }
    return true;
}

void handler_after_fork(void) {
    enabled = false;
    for (size_t i = 0; i < WORK_AREAS; i++)
        if (in_use[i]) /* what it keeps between samples may be half written */
            memset(stack_at(areas, i)->unwind_scratch, 0, unwind_scratch_size());
    memset(in_use, 0, sizeof in_use);
}
