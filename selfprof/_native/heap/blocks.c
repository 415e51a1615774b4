#include "heap/blocks.h"

#include <string.h>

enum {
    WAYS = 16, /* slots that an address may take; so a byte of the filter cannot overflow */
    DETACHED = 1,
};

uint8_t block_filter[BLOCK_SLOTS];

static struct slots {
    uintptr_t addresses[BLOCK_SLOTS];
    struct block blocks[BLOCK_SLOTS];
} *slots;

static int64_t total, highest;

static int first_way(uintptr_t address) {
    return (int)(block_hash(address) / WAYS * WAYS);
}

static int exchange_address(uintptr_t address, uintptr_t from, uintptr_t to) {
    for (int first = first_way(address), slot = first; slot < first + WAYS; slot++) {
        uintptr_t found = __atomic_load_n(&slots->addresses[slot], __ATOMIC_RELAXED);
        if (found == from && __atomic_compare_exchange_n(&slots->addresses[slot], &found, to, false,
                                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return slot;
    }
    return NO_SLOT;
}

int blocks_claim(uintptr_t address) {
    return address & DETACHED ? NO_SLOT : exchange_address(address, 0, address | DETACHED);
}

void blocks_publish(int slot, uintptr_t address, struct block block) {
    slots->blocks[slot] = block;
    __atomic_fetch_add(&block_filter[block_hash(address)], 1, __ATOMIC_RELAXED);
    __atomic_store_n(&slots->addresses[slot], address, __ATOMIC_RELEASE);
}

int blocks_detach(uintptr_t address) {
    return !address || address & DETACHED ? NO_SLOT
                                          : exchange_address(address, address, address | DETACHED);
}

void blocks_put_back(int slot) {
    __atomic_store_n(&slots->addresses[slot], blocks_address(slot), __ATOMIC_RELEASE);
}

void blocks_empty(int slot) {
    __atomic_fetch_sub(&block_filter[block_hash(blocks_address(slot))], 1, __ATOMIC_RELAXED);
    __atomic_store_n(&slots->addresses[slot], 0, __ATOMIC_RELEASE);
}

struct block blocks_get(int slot) {
    return slots->blocks[slot];
}

uintptr_t blocks_address(int slot) {
    return __atomic_load_n(&slots->addresses[slot], __ATOMIC_ACQUIRE) & ~(uintptr_t)DETACHED;
}

bool blocks_is_detached(int slot) {
    return __atomic_load_n(&slots->addresses[slot], __ATOMIC_ACQUIRE) & DETACHED;
}

int64_t blocks_total(void) {
    return __atomic_load_n(&total, __ATOMIC_SEQ_CST);
}

int64_t blocks_change_total(int64_t bytes, bool recorded) {
    int64_t now = __atomic_add_fetch(&total, bytes, __ATOMIC_SEQ_CST);
    if (recorded)
        return __atomic_exchange_n(&highest, now, __ATOMIC_SEQ_CST);
    int64_t before = blocks_highest();
    if (now > before) /* to lose the race is to miss the peak by a block */
        __atomic_compare_exchange_n(&highest, &before, now, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST);
    return before;
}

int64_t blocks_highest(void) {
    return __atomic_load_n(&highest, __ATOMIC_SEQ_CST);
}

void blocks_forget_highest(int64_t noted) {
    __atomic_compare_exchange_n(&highest, &noted, blocks_total(), false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
}

bool blocks_prepare(void) {
    if (!slots)
        slots = allocate_pages(sizeof *slots);
    return slots != NULL;
}

/* The program's threads may be freeing blocks meanwhile, so this follows the protocol. */
void blocks_clear(void) {
    for (int each = 0; each < BLOCK_SLOTS; each++) {
        int slot = blocks_detach(blocks_address(each));
        if (slot != NO_SLOT) {
            blocks_change_total(-blocks_get(slot).bytes, true);
            blocks_empty(slot);
        }
    }
    blocks_forget_highest(blocks_highest());
}

void blocks_after_fork(void) {
    if (!slots)
        return;
    if (madvise(slots, sizeof *slots, MADV_DONTNEED) != 0)
        memset(slots, 0, sizeof *slots);
    memset(block_filter, 0, sizeof block_filter);
    total = highest = 0;
}
