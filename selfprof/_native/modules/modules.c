/* A reader counts itself into the current snapshot and then checks that it is still current.
 * The writer replaces `current` first and looks at the count afterwards, so one of the two sees
 * the other. The snapshots themselves are static: a late reader may always touch the count. */
#include "modules/modules.h"

#include "base/records.h"
#include "modules/generated.h"
#include "modules/scan.h"
#include "unwind/eh_frame_index.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SNAPSHOTS = 8,
    ACQUIRE_TRIES = 4,
    UNLOADED_KEPT = 4096,
};

static struct snapshot snapshots[SNAPSHOTS], empty_snapshot;
static struct snapshot *_Atomic current = &empty_snapshot;
static atomic_bool unloading_seen, any_index_wanted;
static _Atomic uintptr_t greenlet_start, greenlet_size;

struct snapshot *modules_acquire(void) {
    for (int try = 0; try < ACQUIRE_TRIES; try++) {
        struct snapshot *snapshot = current;
        snapshot->readers++;
        if (snapshot == current)
            return snapshot;
        snapshot->readers--;
    }
    empty_snapshot.readers++;
    return &empty_snapshot;
}

void modules_release(struct snapshot *snapshot) {
    snapshot->readers--;
}

const struct code_range *modules_search(const struct snapshot *snapshot, uintptr_t address) {
    if (snapshot->count == 0)
        return NULL;
    const struct code_range *range = snapshot->ranges;
    for (size_t left = snapshot->count; left > 1; left -= left / 2)
        range = range[left / 2].start <= address ? range + left / 2 : range;
    return range->start <= address && address < range->end ? range : NULL;
}

bool modules_still_loaded(const struct module *module) {
    if (module->permanent)
        return true;
    const struct fingerprint *expected = &module->fingerprint;
    uint8_t found[sizeof expected->bytes];
    bool same = memory_copy(expected->address, found, expected->size);
    for (size_t i = 0; same && i < expected->size; i++)
        same = found[i] == expected->bytes[i];
    if (!same)
        unloading_seen = true;
    return same;
}

bool modules_come_and_go(void) {
    return unloading_seen;
}

struct code_range modules_greenlet(void) {
    uintptr_t size = greenlet_size, start = greenlet_start;
    return (struct code_range){start, start + size, NULL};
}

void modules_want_index(struct module *module) {
    if (!module->index_wanted) {
        module->index_wanted = true;
        any_index_wanted = true;
    }
}

/* Nothing below runs in signal context. A module is seen, published, unloaded, then forgotten. */

static uint32_t last_id, last_version;
static unsigned long long published_loads, published_unloads;
static unsigned long long generated_changes, published_generated;
static int64_t no_unloads_from_ns, no_unloads_until_ns;
static struct module *unloaded[UNLOADED_KEPT];
static size_t unloaded_count;

static uint64_t hash(uint64_t state, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        state = (state ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
    return state;
}

static struct module *known_or_new(const struct module *seen) {
    uint64_t identity = hash(seen->info.end, seen->info.path, strlen(seen->info.path));
    identity = hash(identity, seen->fingerprint.bytes, seen->fingerprint.size);
    const struct code_range *known = modules_search(current, seen->info.start);
    if (known && known->module->identity == identity && known->module->info.bias == seen->info.bias)
        return known->module;
    struct module *module = malloc(sizeof *module);
    char *path = strdup(seen->info.path);
    if (!module || !path) {
        free(module);
        free(path);
        return NULL;
    }
    memcpy(module, seen, sizeof *module);
    module->info.id = ++last_id;
    module->info.path = path;
    module->identity = identity;
    if (strstr(path, "/_greenlet.")) {
        greenlet_start = module->info.start;
        greenlet_size = module->info.end - module->info.start;
    }
    if (!module->eh_frame_hdr)
        modules_want_index(module);
    return module;
}

/* The loader gives no name for the program, a relative one for some libraries, and no inode. */
static bool needs_maps(const struct module_info *info, uint32_t first_new_id) {
    return info->id >= first_new_id && !info->image &&
           (info->path[0] != '/' || info->build_id_size == 0);
}

static void take_mapping(struct module_info *info, const char *line) {
    static const char deleted[] = " (deleted)";
    int path_offset = 0;
    sscanf(line, "%*s %*s %*s %*s %" SCNu64 " %n", &info->inode, &path_offset);
    const char *found = line + path_offset;
    size_t size = strcspn(found, "\n"), suffix = strlen(deleted);
    if (size > suffix && memcmp(found + size - suffix, deleted, suffix) == 0)
        size -= suffix;
    char *path = info->path[0] != '/' && found[0] == '/' ? strndup(found, size) : NULL;
    if (path) {
        free((char *)info->path);
        info->path = path;
    }
}

static void consult_maps(const struct snapshot *snapshot, uint32_t first_new_id) {
    FILE *maps = NULL;
    char buffer[4096], *line = NULL;
    size_t line_capacity = 0;
    uintptr_t start = 0, end = 0;
    for (size_t i = 0; i < snapshot->count; i++) {
        struct module_info *info = &snapshot->ranges[i].module->info;
        if (!needs_maps(info, first_new_id) || info->start != snapshot->ranges[i].start)
            continue;
        if (!maps) {
            if (!(maps = fopen("/proc/thread-self/maps", "re")))
                return;
            setvbuf(maps, buffer, _IOFBF, sizeof buffer);
        }
        while (end <= info->start && getline(&line, &line_capacity, maps) > 0) {
            char *dash;
            start = strtoull(line, &dash, 16);
            end = strtoull(dash + 1, NULL, 16);
        }
        if (start <= info->start && info->start < end)
            take_mapping(info, line);
    }
    free(line);
    if (maps)
        fclose(maps);
}

static int by_start(const void *left, const void *right) {
    const struct code_range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void add_generated_objects(struct snapshot *snapshot) {
    size_t count;
    for (const struct generated_object *it = generated_objects(&count); count--; it++) {
        for (size_t i = 0; i < it->segment_count; i++) {
            it->module->info.id = it->module->info.id ? it->module->info.id : ++last_id;
            it->module->references++;
            snapshot->ranges[snapshot->count++] = it->segments[i];
        }
    }
}

static void consider_new_libraries(const struct snapshot *snapshot, uint32_t first_new_id) {
    for (const struct code_range *it = snapshot->ranges; it < snapshot->ranges + snapshot->count;
         it++)
        if (it->module->info.id >= first_new_id && it->module->info.start == it->start)
            generated_consider(it->module);
}

static void publish(struct snapshot *snapshot, const struct scan *scan, int64_t began_ns) {
    size_t generated;
    generated_objects(&generated);
    size_t segments = 1 + generated * MAX_CODE_SEGMENTS;
    for (size_t i = 0; i < scan->count; i++)
        segments += scan->sightings[i].segment_count;
    if (!(snapshot->ranges = malloc(segments * sizeof *snapshot->ranges)))
        return;
    uint32_t first_new_id = last_id + 1;
    for (struct sighting *seen = scan->sightings; seen < scan->sightings + scan->count; seen++) {
        struct module *module = seen->segment_count ? known_or_new(&seen->module) : NULL;
        for (size_t i = 0; module && i < seen->segment_count; i++) {
            seen->segments[i].module = module;
            snapshot->ranges[snapshot->count++] = seen->segments[i];
            module->references++;
        }
    }
    add_generated_objects(snapshot);
    qsort(snapshot->ranges, snapshot->count, sizeof *snapshot->ranges, by_start);
    consult_maps(snapshot, first_new_id);
    consider_new_libraries(snapshot, first_new_id);
    if (published_loads && scan->unloads != published_unloads) {
        unloading_seen = true;
        no_unloads_from_ns = clock_ns(CLOCK_MONOTONIC);
    }
    no_unloads_until_ns = began_ns;
    published_generated = generated_changes;
    published_loads = scan->loads;
    published_unloads = scan->unloads;
    snapshot->version = ++last_version;
    current = snapshot;
}

/* Samples that name the module may still be in the ring, so its description stays a while. */
static void retire(struct module *module) {
    eh_frame_index_free(module->index);
    struct module **oldest = &unloaded[unloaded_count++ % UNLOADED_KEPT];
    if (*oldest) {
        generated_free_image(*oldest);
        free((char *)(*oldest)->info.path);
    }
    free(*oldest);
    *oldest = module;
}

static void release_generated(struct module *module) {
    no_unloads_from_ns = clock_ns(CLOCK_MONOTONIC);
    if (--module->references == 0)
        retire(module);
}

/* Empties the snapshots that nobody reads any more, and returns one of them. */
static struct snapshot *reclaim(void) {
    struct snapshot *spare = NULL;
    for (struct snapshot *old = snapshots; old < snapshots + SNAPSHOTS; old++) {
        if (old == current || old->readers > 0)
            continue;
        for (size_t i = 0; i < old->count; i++)
            if (--old->ranges[i].module->references == 0)
                retire(old->ranges[i].module);
        free(old->ranges);
        old->ranges = NULL;
        old->count = 0;
        spare = old;
    }
    return spare;
}

static void build_wanted_indexes(struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->count; i++) {
        struct module *module = snapshot->ranges[i].module;
        if (module->index_wanted && !module->index_tried) {
            module->index_tried = true;
            module->index = eh_frame_index_build(module);
            snapshot->version = ++last_version;
        }
    }
}

unsigned long long modules_refresh(void) {
    static struct scan scan; /* keeps the last sizes, so that one pass is usually enough */
    int64_t began_ns = clock_ns(CLOCK_MONOTONIC);
    unsigned long long changes = modules_scan_changes();
    generated_changes += generated_refresh(release_generated);
    if (current == &empty_snapshot || changes != published_loads + published_unloads ||
        generated_changes != published_generated) {
        struct snapshot *spare = reclaim();
        if (spare && modules_scan(&scan))
            publish(spare, &scan, began_ns);
        free(scan.sightings);
        scan.sightings = NULL;
        reclaim();
    }
    if (atomic_exchange(&any_index_wanted, false))
        build_wanted_indexes(current);
    return changes + generated_changes;
}

uint32_t modules_find(uintptr_t address) {
    const struct code_range *range = modules_search(current, address);
    return range ? range->module->info.id : 0;
}

uint32_t modules_find_as_of(uintptr_t address, int64_t time_ns) {
    bool same_library = no_unloads_from_ns < time_ns && time_ns < no_unloads_until_ns;
    return same_library ? modules_find(address) : 0;
}

const struct module_info *modules_describe(uint32_t id) {
    for (const struct snapshot *snapshot = snapshots; snapshot < snapshots + SNAPSHOTS; snapshot++)
        for (size_t i = 0; i < snapshot->count; i++)
            if (snapshot->ranges[i].module->info.id == id)
                return &snapshot->ranges[i].module->info;
    for (size_t i = 0; i < UNLOADED_KEPT && unloaded[i]; i++)
        if (unloaded[i]->info.id == id)
            return &unloaded[i]->info;
    return NULL;
}

void modules_after_fork(void) {
    for (size_t i = 0; i < SNAPSHOTS; i++)
        snapshots[i].readers = 0;
}
