/* The sampled blocks that are live: a table of fixed size that any thread changes without a lock.
 *
 * A slot is claimed with a compare-and-swap, filled, and published by its address. Whoever frees
 * the block first detaches it, by setting the address's low bit, and empties the slot last. So all
 * that is said of a slot in the ring is said in order. A byte of the filter counts the blocks with
 * one hash, which lets nearly every free pass after a single load. */
#pragma once

#include "base/records.h"

enum {
    BLOCK_SLOT_BITS = 16,
    BLOCK_SLOTS = 1 << BLOCK_SLOT_BITS,
    NO_SLOT = -1,
};

struct block {
    int64_t bytes; /* that it stands for in the total */
    bool has_stack;
};

extern __attribute__((visibility("hidden"))) uint8_t block_filter[BLOCK_SLOTS];

static inline size_t block_hash(uintptr_t address) {
    return address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BLOCK_SLOT_BITS);
}

static inline bool blocks_may_include(const void *address) {
    return __atomic_load_n(&block_filter[block_hash((uintptr_t)address)], __ATOMIC_RELAXED);
}

/* NO_SLOT if there is no room. The slot must then be published. */
int blocks_claim(uintptr_t address);
void blocks_publish(int slot, uintptr_t address, struct block);

/* NO_SLOT if the block is not there. The slot must then be put back or emptied. */
int blocks_detach(uintptr_t address);
void blocks_put_back(int slot);
void blocks_empty(int slot);

struct block blocks_get(int slot);

/* The address in a slot, detached or not; else 0. */
uintptr_t blocks_address(int slot);

/* Whether the slot is being filled or emptied, so that its block cannot be relied on. */
bool blocks_is_detached(int slot);

/* The estimate of all live bytes. Changing it returns the highest that it has been since the last
 * change that was `recorded`, and before this one. */
int64_t blocks_total(void);
int64_t blocks_change_total(int64_t bytes, bool recorded);

/* For the store: that highest total; and to say that it has taken note of it. */
int64_t blocks_highest(void);
void blocks_forget_highest(int64_t noted);

/* The rest is not for the hooks. False without memory. */
bool blocks_prepare(void);
void blocks_clear(void);

/* In the child of a fork, where a slot may be half written. */
void blocks_after_fork(void);
