#include "heap/allocations.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/ring.h"
#include "cpython/pystate.h"
#include "heap/chance.h"
#include "heap/context.h"
#include "sampling/stack.h"
#include "sampling/threads.h"

enum {
    WORK_AREAS = 64,
    STACK_NEEDED = 2560, /* a test holds the compiler to it */

    /* Beyond this many tracked blocks, each stands for more bytes: their number then grows with the
     * logarithm of the heap, and a terabyte fills half of the table. */
    USUAL_BLOCKS = 4096,

    /* Each class of sizes has its own allowance of stacks, so that a churn of large buffers does
     * not hide a leak of small objects. */
    SIZE_CLASSES = 6,
    RING_PARTS = 16,        /* once a quarter of them are full, each one more doubles the weight */
    STACKS_A_DOUBLING = 16, /* of the bytes that a stack stands for, once the burst is used up */
    MAX_DOUBLINGS = 24,
};

/* The time in which a class earns one more stack, and how many it may be ahead of that. */
static const struct allowance {
    int64_t each_ns, burst;
} allowances[] = {{SECOND / 300, 2048}, {SECOND / 100, 256}};

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal) - 1))
#define FAULTS                                                                                     \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) |          \
     SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGTRAP))

struct countdown countdowns[1 << COUNTDOWN_BITS];

static struct stack *areas;
static ucontext_t *contexts; /* one for each area */
static bool in_use[WORK_AREAS];
static bool enabled, lost_a_free;
static uint64_t salt; /* so that forked workers do not all pick the same allocations */
static bool economizing;
static int64_t paid_until_ns[SIZE_CLASSES]; /* when each class will have earned its stacks */

/* As the signal handler does, and for its reason: another handler could jump out, fork or exit,
 * and leave a record of the ring open for good. */
static uint64_t block_signals(void) {
    uint64_t blocked = ~FAULTS, before = 0;
    syscall(SYS_rt_sigprocmask, (long)SIG_BLOCK, &blocked, &before, sizeof blocked);
    return before;
}

static void restore_signals(uint64_t before) {
    syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, &before, NULL, sizeof before);
}

static bool is_enabled(void) {
    return __atomic_load_n(&enabled, __ATOMIC_SEQ_CST);
}

/* A light sample is made as heavy as `least`, with a chance that keeps its mean; or it is 0. */
static double raise_to(struct countdown *countdown, double bytes, double least) {
    return bytes >= least ? bytes : chance_uniform(&countdown->random) * least <= bytes ? least : 0;
}

static double power_of_two_below(int64_t number) {
    return (double)(INT64_C(1) << (63 - __builtin_clzll((uint64_t)number)));
}

double allocations_pick(struct countdown *countdown, size_t size, int share) {
    double mean = (double)SAMPLE_BYTES / share;
    uint64_t random = __atomic_load_n(&countdown->random, __ATOMIC_RELAXED);
    uint64_t mixed = hash_mix(random ^ (uintptr_t)countdown, salt) | 1;
    __atomic_store_n(&countdown->random, mixed, __ATOMIC_RELAXED);
    int64_t next = (int64_t)(chance_exponential(&countdown->random) * mean);
    __atomic_store_n(&countdown->bytes, next > 0 ? next : 0, __ATOMIC_RELAXED);
    if (!size || !is_enabled())
        return 0;
    double chance = chance_below((double)size / mean);
    if (!random && chance_uniform(&countdown->random) > chance)
        return 0; /* the countdown had never been started */
    double bytes = (double)size * share / chance;
    int64_t least = blocks_total() / USUAL_BLOCKS;
    return least > SAMPLE_BYTES ? raise_to(countdown, bytes, power_of_two_below(least)) : bytes;
}

/* Below 2 KiB, 32 KiB, 512 KiB, 8 MiB and 128 MiB, and the rest. */
static size_t size_class(size_t size) {
    size_t class = (size_t)(63 - __builtin_clzll(size | 128) - 7) / 4;
    return class < SIZE_CLASSES ? class : SIZE_CLASSES - 1;
}

/* A burst must leave room in the ring for frees and for CPU samples. */
static int64_t crowding(void) {
    uint64_t tail = __atomic_load_n(&sample_ring.tail, __ATOMIC_ACQUIRE);
    uint64_t used = __atomic_load_n(&sample_ring.head, __ATOMIC_RELAXED) - tail;
    return used > sample_ring.capacity
               ? 0 /* the reader has moved on between the two looks */
               : (int64_t)(used * RING_PARTS / sample_ring.capacity) - RING_PARTS / 4;
}

/* The bytes that its stack will stand for, or 0 if it gets none. */
static double weigh_stack(struct countdown *countdown, size_t size, double bytes, int64_t now) {
    int64_t *paid = &paid_until_ns[size_class(size)];
    struct allowance allowed = allowances[__atomic_load_n(&economizing, __ATOMIC_RELAXED)];
    int64_t owed_ns = __atomic_load_n(paid, __ATOMIC_RELAXED) - now;
    int64_t doublings = (owed_ns / allowed.each_ns - allowed.burst) / STACKS_A_DOUBLING;
    int64_t crowded = crowding();
    doublings = crowded > doublings ? crowded : doublings;
    if (doublings > 0) {
        doublings = doublings < MAX_DOUBLINGS ? doublings : MAX_DOUBLINGS;
        bytes = raise_to(countdown, bytes, (double)((int64_t)SAMPLE_BYTES << doublings));
    }
    if (bytes)
        __atomic_store_n(paid, now + (owed_ns > 0 ? owed_ns : 0) + allowed.each_ns,
                         __ATOMIC_RELAXED);
    return bytes;
}

/* The walk begins in this function, so the first frames are our own. */
__attribute__((noinline)) static void take_own_stack(int area, const struct thread *thread) {
    struct stack *stack = stack_at(areas, (size_t)area);
    context_capture(&contexts[area]);
    uintptr_t sp = unwind_context_sp(&contexts[area]);
    uintptr_t high = thread ? __atomic_load_n(&thread->stack_high, __ATOMIC_ACQUIRE) : 0;
    memory_begin(&stack->memory, sp, sp < high && sp >= thread->stack_low ? high : sp, false);
    size_t found = 0, own = 0;
    if (config.native)
        found = unwind_from_context((struct unwind_scratch *)stack->unwind_scratch, &stack->memory,
                                    &contexts[area], stack->native, MAX_NATIVE_FRAMES,
                                    &stack->native_stop);
    while (own < found && stack->native[own].module == stack->native[0].module)
        own++;
    stack->native_count = found - own;
    memmove(stack->native, stack->native + own, stack->native_count * sizeof *stack->native);
    stack_complete(stack, pystate_current());
}

/* If it succeeds, it has added `tracked_bytes` to the total. */
static bool submit_allocation(int area, struct allocation_record *header, int64_t tracked_bytes) {
    const struct thread *thread = threads_current();
    if (thread && (uintptr_t)__builtin_frame_address(0) - thread->stack_low < STACK_NEEDED)
        return false;
    header->sample.tid = (uint32_t)(thread ? thread->tid : syscall(SYS_gettid));
    take_own_stack(area, thread);
    const struct stack *stack = stack_at(areas, (size_t)area);
    size_t size = offsetof(struct allocation_record, sample) + stack_record_size(stack, 0);
    struct allocation_record *record = ring_reserve(&sample_ring, size);
    if (!record)
        return false;
    *record = *header;
    record->highest = blocks_change_total(tracked_bytes, true);
    stack_write(stack, 0, &record->sample);
    ring_commit(record, size, RECORD_ALLOCATION);
    return true;
}

static bool record_allocation(struct allocation_record *header, int64_t tracked_bytes) {
    uint64_t signals = block_signals();
    int area = stack_claim(in_use, WORK_AREAS);
    bool recorded = area >= 0 && is_enabled() && submit_allocation(area, header, tracked_bytes);
    if (area >= 0)
        __atomic_store_n(&in_use[area], false, __ATOMIC_RELEASE);
    restore_signals(signals);
    count(recorded ? &counters.heap_samples : &counters.heap_lost_bytes,
          recorded ? 1 : (uint64_t)header->bytes);
    return recorded;
}

__attribute__((noinline)) void allocations_track(struct countdown *countdown, const void *address,
                                                 size_t size, double bytes) {
    int saved_errno = errno;
    note_free(address); /* the hook of an allocator beneath may have picked it too */
    int slot = blocks_claim((uintptr_t)address);
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    struct block block = {.bytes = slot == NO_SLOT ? 0 : (int64_t)bytes};
    double weight = weigh_stack(countdown, size, bytes, now);
    if (weight) {
        struct allocation_record header = {
            .address = (uintptr_t)address,
            .slot = slot,
            .size = (int64_t)size,
            .bytes = (int64_t)weight,
            .objects = (int64_t)(weight / (double)size + 1 - chance_uniform(&countdown->random)),
            .sample.time_ns = now,
        };
        block.has_stack = record_allocation(&header, block.bytes);
    }
    if (!block.has_stack)
        blocks_change_total(block.bytes, false);
    if (slot != NO_SLOT)
        blocks_publish(slot, (uintptr_t)address, block);
    else
        count(&counters.heap_untracked_bytes, (uint64_t)bytes);
    errno = saved_errno;
}

__attribute__((noinline)) void *allocations_sample(void *address, size_t size) {
    struct countdown *countdown = own_countdown();
    double bytes = allocations_pick(countdown, size, 1);
    if (bytes)
        allocations_track(countdown, address, size, bytes);
    return address;
}

static bool record_free(int slot, int64_t bytes) {
    int saved_errno = errno;
    uint64_t signals = block_signals();
    struct free_record *record = ring_reserve(&sample_ring, sizeof *record);
    if (record) {
        *record = (struct free_record){blocks_change_total(-bytes, true), slot};
        ring_commit(record, sizeof *record, RECORD_FREE);
    }
    restore_signals(signals);
    errno = saved_errno;
    return record != NULL;
}

__attribute__((noinline)) void allocations_end(int slot) {
    struct block block = blocks_get(slot);
    bool is_news = block.has_stack && is_enabled();
    bool recorded = is_news && record_free(slot, block.bytes);
    if (!recorded)
        blocks_change_total(-block.bytes, false);
    blocks_empty(slot);
    if (is_news && !recorded)
        __atomic_store_n(&lost_a_free, true, __ATOMIC_SEQ_CST);
}

__attribute__((noinline)) void allocations_forget(const void *address) {
    int slot = blocks_detach((uintptr_t)address);
    if (slot != NO_SLOT)
        allocations_end(slot);
}

void allocations_economize(void) {
    if (__atomic_exchange_n(&economizing, true, __ATOMIC_RELAXED))
        return;
    for (size_t i = 0; i < SIZE_CLASSES; i++) /* what was allowed until now would be a vast debt */
        __atomic_store_n(&paid_until_ns[i], 0, __ATOMIC_RELAXED);
}

/* Nothing below runs in a hook. */

bool allocations_prepare(void) {
    if (!areas)
        areas = stack_allocate(WORK_AREAS);
    if (!contexts)
        contexts = allocate_pages(WORK_AREAS * sizeof *contexts);
    return areas && contexts && blocks_prepare();
}

void allocations_enable(void) {
    blocks_clear();
    salt = hash_mix((uint64_t)clock_ns(CLOCK_MONOTONIC), (uint64_t)getpid());
    economizing = false;
    memset(paid_until_ns, 0, sizeof paid_until_ns);
    __atomic_store_n(&enabled, true, __ATOMIC_SEQ_CST);
}

void allocations_disable(void) {
    __atomic_store_n(&enabled, false, __ATOMIC_SEQ_CST);
    int64_t deadline = clock_ns(CLOCK_MONOTONIC) + 2 * SECOND;
    for (int i = 0; i < WORK_AREAS; i++)
        while (__atomic_load_n(&in_use[i], __ATOMIC_SEQ_CST) &&
               clock_ns(CLOCK_MONOTONIC) < deadline)
            usleep(50);
    blocks_clear();
}

bool allocations_lost_a_free(void) {
    return __atomic_exchange_n(&lost_a_free, false, __ATOMIC_SEQ_CST);
}

void allocations_after_fork(void) {
    enabled = false;
    for (size_t i = 0; i < WORK_AREAS; i++)
        if (in_use[i]) /* what it keeps between samples may be half written */
            memset(stack_at(areas, i)->unwind_scratch, 0, unwind_scratch_size());
    memset(in_use, 0, sizeof in_use);
    blocks_after_fork();
}
