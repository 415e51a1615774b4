/* From a code address to its module and its rule. Safe in signal context. */
#pragma once

#include "rule_cache.h"

enum {
    LOOKUP_VERIFIED = 8
};

/* One walk's state. */
struct lookup {
    struct snapshot *snapshot;
    struct code_range range; /* of the last address: callers tend to be in the same module */
    const struct frame_index *index;
    uint32_t key;
    bool verify_all;
    unsigned verified_count;
    const struct module *verified[LOOKUP_VERIFIED];

    union cached_rule found;
    struct fde fde;
    struct cfi_reader tables;
    struct cfi_machine machine;
};

void lookup_begin(struct lookup *);
void lookup_end(struct lookup *);

/* Make `range` the one that holds the address. False outside every module. */
bool lookup_module(struct lookup *, uintptr_t address);

/* Fill `found`, `fde` and `machine` from the module's unwind data, and cache the rule. */
enum cfi_status lookup_row(struct lookup *, uintptr_t address);

/* Fill `found`. CFI_MISSING outside every module; in one without an FDE, a RULE_MISSING. */
static inline enum cfi_status lookup_rule(struct lookup *lookup, uintptr_t address) {
    const struct code_range *range = &lookup->range;
    if (address - range->start >= range->end - range->start && !lookup_module(lookup, address))
        return CFI_MISSING;
    uint32_t offset = (uint32_t)(address - range->module->info.start);
    if (rule_cache_get(lookup->key, offset, &lookup->found))
        return CFI_OK;
    return lookup_row(lookup, address);
}
