/* What the loader knows of the loaded objects. Not for signal context. */
#pragma once

#include "base/memory.h"
#include "modules/module.h"

#include <link.h>

enum {
    MAX_HEADERS = 64,
    MAX_CODE_SEGMENTS = 8,
};

struct sighting {
    struct module module; /* its path points into scan.names */
    size_t segment_count;
    struct code_range segments[MAX_CODE_SEGMENTS];
};

/* The callback runs under the loader's lock, where allocating could deadlock. If it runs out of
 * room it counts on, and the scan is repeated with more. */
struct scan {
    struct sighting *sightings;
    char *names;
    size_t count, capacity, names_size, names_capacity;
    unsigned long long loads, unloads;
    struct memory memory;
    ElfW(Phdr) headers[MAX_HEADERS];
};

/* Fill the scan, whose `sightings` the caller frees. */
bool modules_scan(struct scan *);

/* Loads and unloads so far. */
unsigned long long modules_scan_changes(void);
