/* What every hook does: it counts bytes, picks allocations, and records them and their frees.
 *
 * A hook runs inside malloc and free, on any thread and under any lock. So the rules of the signal
 * handler hold here: no lock, no allocation, no thread-local storage, and no call of the loader or
 * of CPython. errno is left as it was.
 *
 * An allocation is picked in two steps, and its weight undoes the chance of each.
 * 1. A countdown of bytes picks one about every SAMPLE_BYTES. It is tracked until it is freed, and
 *    counts towards the total of live bytes, which says when the peak was.
 * 2. Taking its stack costs far more. When blocks of its size come too fast, only some get one. */
#pragma once

#include "heap/blocks.h"

enum {
    SAMPLE_BYTES = 512 << 10,
    COUNTDOWN_BITS = 12,
};

/* Threads whose pointers hash alike share one, and may then lose each other's subtractions. */
struct countdown {
    _Alignas(64) int64_t bytes;
    uint64_t random;
    const void *reallocated; /* the last result of the C library's realloc */
};

extern __attribute__((visibility("hidden"))) struct countdown countdowns[1 << COUNTDOWN_BITS];

static inline struct countdown *own_countdown(void) {
    uintptr_t thread;
#if defined(__x86_64__)
    __asm__("mov %%fs:0, %0" : "=r"(thread));
#else
    __asm__("mrs %0, tpidr_el0" : "=r"(thread));
#endif
    return &countdowns[thread * UINT64_C(0x9e3779b97f4a7c15) >> (64 - COUNTDOWN_BITS)];
}

static inline bool countdown_runs_out(struct countdown *countdown, size_t size) {
    int64_t left = (int64_t)((uint64_t)__atomic_load_n(&countdown->bytes, __ATOMIC_RELAXED) - size);
    __atomic_store_n(&countdown->bytes, left, __ATOMIC_RELAXED);
    return __builtin_expect(left < 0, false);
}

/* For a countdown that has run out: starts it again, and returns the bytes that the allocation
 * stands for, or 0 if it is not picked after all. The hook sees one allocation in `share`. */
double allocations_pick(struct countdown *, size_t size, int share);

/* Tracks a picked block, and may record its stack. */
void allocations_track(struct countdown *, const void *address, size_t size, double bytes);

void allocations_forget(const void *address);

/* The second half of that, for a block that has been detached. */
void allocations_end(int slot);

/* Call it before the block is freed: afterwards another thread may have its address. */
static inline void note_free(const void *address) {
    if (__builtin_expect(blocks_may_include(address), false))
        allocations_forget(address);
}

void *allocations_sample(void *address, size_t size);

/* Returns the address, which may be NULL. If it is that of a tracked block, then that block was
 * freed by a call that has no hook, and would otherwise pass for a leak. */
static inline void *note_allocation(void *address, size_t size) {
    if (!address)
        return NULL;
    note_free(address);
    return countdown_runs_out(own_countdown(), size) ? allocations_sample(address, size) : address;
}

/* Around a realloc, which leaves the old block alone if it fails. */
static inline int before_reallocation(const void *old) {
    return blocks_may_include(old) ? blocks_detach((uintptr_t)old) : NO_SLOT;
}

static inline void *after_reallocation(int slot, void *address, size_t size) {
    if (slot != NO_SLOT && !address && size)
        blocks_put_back(slot);
    else if (slot != NO_SLOT)
        allocations_end(slot);
    return note_allocation(address, size);
}

/* Signal context. From now on, take fewer stacks. */
void allocations_economize(void);

/* The rest is not for the hooks. False without memory. */
bool allocations_prepare(void);

void allocations_enable(void);

/* Waits a while for the stacks that are being taken. */
void allocations_disable(void);

/* Whether a free has found the ring full since the last call. */
bool allocations_lost_a_free(void);

void allocations_after_fork(void);
