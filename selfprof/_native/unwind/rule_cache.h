/* The rules found so far, shared by all threads. Safe in signal context.
 *
 * Each slot has a sequence number, odd while it is written. A reader that sees it odd or changed
 * has a miss, and a writer that finds it odd gives up: nobody ever waits. */
#pragma once

#include "unwind/rule.h"

#include <stdatomic.h>

enum {
    RULE_CACHE_SETS = 2048,
    RULE_CACHE_WAYS = 4,
    RULE_CACHE_BLOCK = 64, /* addresses in one block share a set, and mostly a rule */
    RULE_CACHE_WORDS = 7,
    RULE_CACHE_PLAIN_WORDS = 4, /* as far as the first part of the rule */
};

/* Offsets count from the start of the module's code. */
union cached_rule {
    struct {
        uint32_t key;         /* names the module and the unwind data that it had; never 0 */
        uint32_t start, size; /* the code for which the rule holds */
        uint32_t function;    /* the start of its FDE */
        struct rule rule;
    };
    uint64_t words[RULE_CACHE_WORDS];
};

struct rule_slot {
    _Alignas(64) _Atomic uint64_t sequence;
    _Atomic uint64_t words[RULE_CACHE_WORDS];
};

extern struct rule_slot rule_cache[RULE_CACHE_SETS][RULE_CACHE_WAYS];

void rule_cache_put(uintptr_t address, const union cached_rule *);

static inline struct rule_slot *rule_cache_set(uintptr_t address) {
    return rule_cache[address / RULE_CACHE_BLOCK % RULE_CACHE_SETS];
}

/* Fills the first `words` of `out`. `offset` is that of the address in its module. */
static inline bool rule_cache_get(uintptr_t address, uint32_t key, uint32_t offset,
                                  union cached_rule *out, int words) {
    struct rule_slot *set = rule_cache_set(address);
    for (struct rule_slot *slot = set; slot < set + RULE_CACHE_WAYS; slot++) {
        uint64_t sequence = atomic_load_explicit(&slot->sequence, memory_order_acquire);
#pragma GCC unroll 8
        for (int i = 0; i < words; i++)
            out->words[i] = atomic_load_explicit(&slot->words[i], memory_order_relaxed);
        if (out->key != key || offset - out->start >= out->size)
            continue;
        atomic_thread_fence(memory_order_acquire);
        return sequence % 2 == 0 &&
               sequence == atomic_load_explicit(&slot->sequence, memory_order_relaxed);
    }
    return false;
}
