#include "unwind/rule_cache.h"

_Static_assert(sizeof(union cached_rule) == sizeof(uint64_t[RULE_CACHE_WORDS]), "fits its slot");

struct rule_slot rule_cache[RULE_CACHE_SETS][RULE_CACHE_WAYS];

void rule_cache_put(uintptr_t address, const union cached_rule *rule) {
    /* The ways take turns: the next is the one that was written least often. */
    struct rule_slot *set = rule_cache_set(address), *slot = set;
    uint64_t sequence = UINT64_MAX;
    for (int way = 0; way < RULE_CACHE_WAYS; way++) {
        uint64_t seen = atomic_load_explicit(&set[way].sequence, memory_order_relaxed);
        if (seen % 2 == 0 && seen < sequence) {
            sequence = seen;
            slot = &set[way];
        }
    }
    if (sequence % 2 || !atomic_compare_exchange_strong(&slot->sequence, &sequence, sequence + 1))
        return;
    atomic_thread_fence(memory_order_release);
    for (int i = 0; i < RULE_CACHE_WORDS; i++)
        atomic_store_explicit(&slot->words[i], rule->words[i], memory_order_relaxed);
    atomic_store_explicit(&slot->sequence, sequence + 2, memory_order_release);
}
