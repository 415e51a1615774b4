/* What is known of one thread, and its clocks. */
#pragma once

#include <sys/types.h>

#include "base/records.h"

struct thread {
    pid_t tid;
    uint64_t serial; /* tells apart the threads that have had this slot */
    int64_t entered_ns, entered_cpu_ns;

    /* Known if the thread entered itself, and then it cannot end while the lock is held. */
    uintptr_t stack_low, stack_high;
    uintptr_t python_state; /* a hint: it may be stale */

    /* Set by a Python pool's thread itself, which keeps it alive meanwhile. Or NULL. */
    const struct sample_record *caller;

    /* Set before the clocks run. */
    bool armed;
    bool blocks_signals; /* then it gets no clocks, whose signals would stay pending */
    int timer, perf_fd;  /* or -1 */
    uint64_t perf_id;
    void *perf_ring; /* of kernel call chains, or NULL */

    /* The thread's own handler's, while the clocks run. */
    uint64_t random;
    int64_t perf_period; /* the one that is counting down; 0 during the first, partial one */
    int64_t accounted_ns, system_ns;
    unsigned silent_ticks;
    int64_t carried_weight, last_sample_ns, quiet_until_ns;
    unsigned slow_samples;
};

/* The kernel's clocks of one thread. */
enum thread_clock {
    CLOCK_TICKS_ALL, /* user and system time, as counted at each tick */
    CLOCK_TICKS_USER,
    CLOCK_EXACT,
};

static inline clockid_t thread_clock(pid_t tid, enum thread_clock kind) {
    return (clockid_t)(~(unsigned)tid << 3 | 4 | kind);
}

/* Uniform in [0, limit). */
static inline int64_t thread_random(struct thread *thread, int64_t limit) {
    thread->random += UINT64_C(0x9e3779b97f4a7c15);
    return (int64_t)(hash_mix(hash_mix(0, thread->random), 0) % (uint64_t)limit);
}
