#include "heap/duty.h"

#include "heap/allocations.h"
#include "heap/python_hooks.h"

#define LONGEST_TURN (20 * MILLISECOND) /* with longer ones, whole phases would be missed */
#define PATIENCE (4 * LONGEST_TURN)     /* of the process's CPU time, for the next turn */

static bool running;
static int64_t full_ns_left;
static uint64_t ticks;

void duty_begin(int64_t full_ns) {
    __atomic_store_n(&full_ns_left, full_ns, __ATOMIC_RELAXED);
    __atomic_store_n(&ticks, (uint64_t)clock_ns(CLOCK_MONOTONIC), __ATOMIC_RELAXED);
    __atomic_store_n(&running, true, __ATOMIC_RELEASE);
}

void duty_end(void) {
    __atomic_store_n(&running, false, __ATOMIC_RELEASE);
}

void duty_tick(int64_t weight) {
    if (!__atomic_load_n(&running, __ATOMIC_ACQUIRE))
        return;
    bool is_long =
        config.event == SP_CPU && __atomic_sub_fetch(&full_ns_left, weight, __ATOMIC_RELAXED) < 0;
    if (is_long)
        allocations_economize();
    if (!is_long || config.period > LONGEST_TURN) {
        python_hooks_set_duty(true, 1);
        return;
    }
    /* Exactly one turn of each round: that varies far less than a coin for each turn would. */
    uint64_t tick = __atomic_fetch_add(&ticks, 1, __ATOMIC_RELAXED);
    uint64_t chosen = hash_mix(hash_mix(0, tick / PART_TIME_SHARE), 0);
    python_hooks_set_duty((tick - chosen) % PART_TIME_SHARE == 0, PART_TIME_SHARE);
}

/* A turn that never ended would hide small objects for good, or count them four times. */
void duty_check(void) {
    static uint64_t seen_ticks;
    static int64_t seen_at_ns;
    if (!__atomic_load_n(&running, __ATOMIC_ACQUIRE) ||
        __atomic_load_n(&full_ns_left, __ATOMIC_RELAXED) >= 0)
        return;
    uint64_t tick = __atomic_load_n(&ticks, __ATOMIC_RELAXED);
    int64_t now = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    if (tick != seen_ticks) {
        seen_ticks = tick;
        seen_at_ns = now;
    }
    if (counters.signal_taken || now - seen_at_ns > PATIENCE)
        python_hooks_set_duty(true, 1);
}
