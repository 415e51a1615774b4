/* One loaded ELF object. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct module_info {
    uint32_t id;          /* from 1, rising, never reused: a reload gets a new one */
    uintptr_t bias;       /* run-time address minus the address in the file */
    uintptr_t start, end; /* extent of the executable segments */
    uint64_t file_offset; /* of start */
    uint64_t inode;       /* of the mapped file; may be 0 if there is a build id */
    uintptr_t image;      /* the whole ELF image of the vDSO or a JIT's object; else 0 */
    size_t image_size;
    uint8_t build_id[32];
    uint32_t build_id_size;
    const char *path; /* absolute, "[vdso]" or "[jit]" */
};

/* Bytes that tell a module from another one at the same address: the build id, if it has one. */
struct fingerprint {
    uintptr_t address;
    uint64_t file_offset;
    size_t size;
    uint8_t bytes[32];
};

struct module {
    struct module_info info;
    struct fingerprint fingerprint;
    uintptr_t eh_frame_hdr; /* or 0 */
    bool permanent;         /* came with the program, and so is never unloaded */

    /* A handler that finds no FDE asks for the index, and the next refresh builds it. */
    atomic_bool index_wanted;
    struct frame_index *_Atomic index;

    /* Of a JIT's object: where its functions start, sorted. Some of them have no FDE. */
    uintptr_t *functions;
    size_t function_count;

    /* For modules_refresh alone. */
    bool index_tried;
    unsigned references; /* from snapshots */
    uint64_t identity;
};

struct code_range {
    uintptr_t start, end;
    struct module *module;
};
