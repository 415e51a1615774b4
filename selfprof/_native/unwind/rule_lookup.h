/* From a code address to its module and its rule. Safe in signal context. */
#pragma once

#include "modules/modules.h"
#include "unwind/rule_cache.h"

enum {
    LOOKUP_PLACES = 64,
    LOOKUP_VERIFIED = 8,
};

/* One executable segment, with what a walk needs of its module. */
struct place {
    uintptr_t start, size;
    uintptr_t base; /* the start of the module's code */
    uint32_t id, key;
    struct module *module;
    const struct frame_index *index;
};

struct lookup {
    /* Kept from walk to walk, to save searching the snapshot. */
    unsigned version;
    struct place places[LOOKUP_PLACES];

    struct snapshot *snapshot;
    const struct place *place; /* of the last address */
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

/* Make `place` the one that holds the address. False outside every module. */
bool lookup_module(struct lookup *, uintptr_t address);

/* Fill `found`, `fde` and `machine` from the module's unwind data, and cache the rule. */
enum cfi_status lookup_row(struct lookup *, uintptr_t address);

/* Fill `found`. CFI_MISSING outside every module; in one without an FDE, a RULE_MISSING. */
enum cfi_status lookup_rule(struct lookup *, uintptr_t address);

static inline bool place_holds(const struct place *place, uintptr_t address) {
    return address - place->start < place->size;
}
