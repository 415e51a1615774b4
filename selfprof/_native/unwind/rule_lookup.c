#include "unwind/rule_lookup.h"

#include <string.h>

static const struct place nowhere;

void lookup_begin(struct lookup *lookup) {
    lookup->snapshot = modules_acquire();
    unsigned version = lookup->snapshot->version;
    if (lookup->version != version)
        memset(lookup->places, 0, sizeof lookup->places);
    lookup->version = version;
    lookup->place = &nowhere;
    lookup->verify_all = modules_come_and_go();
    lookup->verified_count = 0;
    lookup->tables.budget = CFI_BUDGET;
}

void lookup_end(struct lookup *lookup) {
    modules_release(lookup->snapshot);
}

/* Another library may have taken the module's place since the snapshot. The check is a system
 * call, so cached rules go without it until the process is seen to unload something. */
static bool verify(struct lookup *lookup, const struct module *module) {
    if (module->permanent)
        return true;
    for (unsigned i = 0; i < lookup->verified_count && i < LOOKUP_VERIFIED; i++)
        if (lookup->verified[i] == module)
            return true;
    if (!modules_still_loaded(module)) {
        lookup->place = &nowhere;
        lookup->verify_all = true;
        return false;
    }
    lookup->verified[lookup->verified_count++ % LOOKUP_VERIFIED] = module;
    return true;
}

static bool find_place(const struct snapshot *snapshot, uintptr_t address, struct place *place) {
    const struct code_range *range = modules_search(snapshot, address);
    if (!range || range->end - range->module->info.start > UINT32_MAX)
        return false;
    struct module *module = range->module;
    const struct frame_index *index = module->index;
    *place = (struct place){
        .start = range->start,
        .size = range->end - range->start,
        .base = module->info.start,
        .id = module->info.id,
        .key = module->info.id * 2 + (index != NULL),
        .module = module,
        .index = index,
    };
    return true;
}

bool lookup_module(struct lookup *lookup, uintptr_t address) {
    uint32_t hash = (uint32_t)(address >> 16) * 0x9e3779b1u;
    struct place *place = &lookup->places[(uint64_t)hash * LOOKUP_PLACES >> 32];
    bool found = (place_holds(place, address) || find_place(lookup->snapshot, address, place)) &&
                 (!lookup->verify_all || verify(lookup, place->module));
    lookup->place = found ? place : &nowhere;
    return found;
}

/* A program that was linked against an old glibc, as conda's are, has no FDE for _start. */
static void make_root(struct cfi_machine *machine, uintptr_t address) {
    memset(&machine->row, 0, sizeof machine->row);
    machine->row.return_column = REGISTER_RETURN;
    machine->row.columns[REGISTER_RETURN].how = CFI_UNDEFINED;
    machine->start = address;
    machine->end = address + 1;
}

/* Fills `machine`, and of `fde` at least its start and whether it is a signal frame. */
static enum cfi_status find_row(struct lookup *lookup, struct module *module, uintptr_t address) {
    struct cfi_reader *reader = &lookup->tables;
    struct fde *fde = &lookup->fde;
    enum cfi_status status = eh_frame_find(reader, module, lookup->place->index, address, fde);
    if (status == CFI_OK && (fde->start < module->info.start || fde->end > module->info.end))
        return CFI_MALFORMED;
    if (status == CFI_OK)
        return cfi_run(&lookup->machine, reader, fde, address);
    if (status != CFI_MISSING)
        return status;

    modules_want_index(module);
    uintptr_t lowest = fde->end > lookup->place->start ? fde->end : lookup->place->start;
    cfi_open_mapped(reader, !module->permanent);
    *fde = (struct fde){.start = arch_find_entry(reader, address, lowest)};
    if (fde->start)
        make_root(&lookup->machine, address);
    else
        fde->start = arch_read_kernel(reader, address, lowest, &lookup->machine);
    return fde->start ? CFI_OK : CFI_MISSING;
}

enum cfi_status lookup_row(struct lookup *lookup, uintptr_t address) {
    struct module *module = lookup->place->module;
    if (!verify(lookup, module))
        return CFI_MISSING;
    union cached_rule *found = &lookup->found;
    struct cfi_machine *machine = &lookup->machine;
    uintptr_t base = lookup->place->base;
    *found = (union cached_rule){
        .key = lookup->place->key, .start = (uint32_t)(address - base), .size = 1};

    enum cfi_status status = find_row(lookup, module, address);
    if (status == CFI_OK) {
        rule_from_row(&found->rule, &machine->row, &lookup->tables);
        status = lookup->tables.status;
    }
    if (status == CFI_UNREADABLE)
        return status;

    if (status == CFI_OK) {
        found->start = (uint32_t)(machine->start - base);
        found->size = (uint32_t)(machine->end - machine->start);
        found->function = (uint32_t)(lookup->fde.start - base);
        if (lookup->fde.is_signal_frame)
            found->rule.kind = RULE_ROW;
    } else {
        found->rule.kind = status == CFI_MISSING ? RULE_MISSING : RULE_MALFORMED;
    }
    if (found->rule.kind != RULE_ROW)
        rule_cache_put(address, found);
    return CFI_OK;
}

enum cfi_status lookup_rule(struct lookup *lookup, uintptr_t address) {
    if (!place_holds(lookup->place, address) && !lookup_module(lookup, address))
        return CFI_MISSING;
    const struct place *place = lookup->place;
    uint32_t offset = (uint32_t)(address - place->base);
    if (rule_cache_get(address, place->key, offset, &lookup->found, RULE_CACHE_WORDS))
        return CFI_OK;
    return lookup_row(lookup, address);
}
