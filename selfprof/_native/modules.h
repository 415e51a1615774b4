/* The loaded ELF objects, as immutable snapshots that the handler searches.
 * Nothing declared here is for signal context. The caller runs one of these at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct module_info {
    uint32_t id;          /* from 1, rising, never reused: a reload gets a new one */
    uintptr_t bias;       /* run-time address minus the address in the file */
    uintptr_t start, end; /* extent of the executable segments */
    uint64_t file_offset; /* of start */
    uint64_t inode;       /* of the mapped file; may be 0 if there is a build id */
    uintptr_t image;      /* the vDSO's whole ELF image; else 0 */
    size_t image_size;
    uint8_t build_id[32];
    uint32_t build_id_size;
    const char *path; /* absolute, or "[vdso]" */
};

/* Publish a new snapshot if a library was loaded or unloaded. Nearly free if none was. */
void modules_refresh(void);

/* The id of the module that holds this code address in the current snapshot, or 0. */
uint32_t modules_find(uintptr_t address);

/* A loaded or recently unloaded module, else NULL. Valid until the next refresh. */
const struct module_info *modules_describe(uint32_t id);

/* In the child of a fork, where the handlers that were running on other threads are gone. */
void modules_after_fork(void);
