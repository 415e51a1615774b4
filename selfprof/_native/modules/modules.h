/* The loaded ELF objects, as immutable snapshots that the handler searches.
 * Only the last section is for signal context. Of the rest, the caller runs one at a time, and
 * none during a fork: the child would inherit the loader's lock, taken. */
#pragma once

#include "modules/module.h"

/* Publish a new snapshot if a library or a JIT's object came or went. Nearly free if none did.
 * Returns the number of loads and unloads so far. */
unsigned long long modules_refresh(void);

/* The id of the module that holds this code address in the current snapshot, or 0. */
uint32_t modules_find(uintptr_t address);

/* The same for an earlier moment (CLOCK_MONOTONIC): 0 if another library may have been there. */
uint32_t modules_find_as_of(uintptr_t address, int64_t time_ns);

/* A loaded or recently unloaded module, else NULL. Valid until the next refresh. */
const struct module_info *modules_describe(uint32_t id);

/* In the child of a fork, where the handlers that were running on other threads are gone. */
void modules_after_fork(void);

/* What follows is for the unwinder, and is safe in signal context on any number of threads. */

struct snapshot {
    atomic_uint readers;
    atomic_uint version; /* never shared with another snapshot; a new index changes it too */
    size_t count;
    struct code_range *ranges; /* one for each executable segment, sorted */
};

/* The current snapshot, which stays whole until it is released. Never NULL. */
struct snapshot *modules_acquire(void);
void modules_release(struct snapshot *);

const struct code_range *modules_search(const struct snapshot *, uintptr_t address);

/* A snapshot can be out of date. This costs a kernel copy, unless the module is permanent. */
bool modules_still_loaded(const struct module *);

/* Whether this process has been seen to unload libraries. */
bool modules_come_and_go(void);

/* The code of the greenlet package's extension; empty until that has been seen. */
struct code_range modules_greenlet(void);

void modules_want_index(struct module *);
