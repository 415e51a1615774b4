/* A reader counts itself into the current snapshot and then checks that it is still current.
 * The writer replaces `current` first and looks at the count afterwards, so one of the two sees
 * the other. The snapshots themselves are static: a late reader may always touch the count. */
#include "modules.h"

#include "eh_frame_index.h"
#include "memory.h"

#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

enum {
    SNAPSHOTS = 8,
    ACQUIRE_TRIES = 4,
    UNLOADED_KEPT = 4096,
    MAX_HEADERS = 64,
    MAX_CODE_SEGMENTS = 8,
    MAX_NOTES = 16,
};

static struct snapshot snapshots[SNAPSHOTS], empty_snapshot;
static struct snapshot *_Atomic current = &empty_snapshot;
static atomic_bool unloading_seen, any_index_wanted;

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

void modules_want_index(struct module *module) {
    if (!module->index_wanted) {
        module->index_wanted = true;
        any_index_wanted = true;
    }
}

/* Nothing below runs in signal context. First, what the loader knows. */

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

static uint64_t hash(uint64_t state, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        state = (state ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
    return state;
}

static bool take_fingerprint(struct scan *scan, struct module *module, const ElfW(Phdr) * segment,
                             size_t offset, size_t size) {
    struct fingerprint print = {
        .address = module->info.bias + segment->p_vaddr + offset,
        .file_offset = segment->p_offset + offset,
        .size = size < sizeof print.bytes ? size : sizeof print.bytes,
    };
    if (!memory_read_checked(&scan->memory, print.address, print.bytes, print.size))
        return false;
    module->fingerprint = print;
    return true;
}

static void read_build_id(struct scan *scan, struct module *module, const ElfW(Phdr) * segment) {
    size_t padding = segment->p_align == 8 ? 7 : 3, offset = 0;
    struct {
        ElfW(Nhdr) header;
        char name[4];
    } note;
    for (int i = 0; i < MAX_NOTES && offset + sizeof note <= segment->p_filesz; i++) {
        uintptr_t address = module->info.bias + segment->p_vaddr + offset;
        if (!memory_read_checked(&scan->memory, address, &note, sizeof note))
            return;
        offset = (offset + sizeof note.header + note.header.n_namesz + padding) & ~padding;
        if (note.header.n_type == NT_GNU_BUILD_ID && memcmp(note.name, "GNU", 4) == 0 &&
            note.header.n_descsz <= sizeof module->info.build_id &&
            take_fingerprint(scan, module, segment, offset, note.header.n_descsz)) {
            module->info.build_id_size = note.header.n_descsz;
            memcpy(module->info.build_id, module->fingerprint.bytes, note.header.n_descsz);
            return;
        }
        offset = (offset + note.header.n_descsz + padding) & ~padding;
    }
}

static void add_code_segment(struct sighting *sighting, const ElfW(Phdr) * segment) {
    struct module_info *info = &sighting->module.info;
    uintptr_t start = info->bias + segment->p_vaddr, end = start + segment->p_memsz;
    if (sighting->segment_count == 0) {
        info->start = start;
        info->file_offset = segment->p_offset;
    }
    info->end = end;
    sighting->segments[sighting->segment_count++] = (struct code_range){start, end, NULL};
}

static void read_headers(struct scan *scan, struct sighting *sighting, size_t count) {
    struct module *module = &sighting->module;
    const ElfW(Phdr) *distinctive = NULL;
    for (const ElfW(Phdr) *header = scan->headers; header < scan->headers + count; header++) {
        if (header->p_type == PT_LOAD && header->p_flags & PF_X && header->p_memsz > 0 &&
            sighting->segment_count < MAX_CODE_SEGMENTS)
            add_code_segment(sighting, header);
        if (header->p_type == PT_NOTE && module->info.build_id_size == 0)
            read_build_id(scan, module, header);
        if (header->p_type == PT_GNU_EH_FRAME && header->p_memsz > 0) {
            module->eh_frame_hdr = module->info.bias + header->p_vaddr;
            distinctive = header;
        }
        if (header->p_type == PT_LOAD && !(header->p_flags & PF_W) && !distinctive)
            distinctive = header;
    }
    if (module->info.build_id_size == 0 && distinctive)
        take_fingerprint(scan, module, distinctive, 0, distinctive->p_filesz);
}

static void describe_vdso(struct module *module, const ElfW(Ehdr) * image) {
    module->info.path = "[vdso]";
    module->info.image = (uintptr_t)image;
    module->info.image_size = image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
    module->permanent = true;
}

static int copy_module(struct dl_phdr_info *loaded, size_t size, void *data) {
    (void)size;
    struct scan *scan = data;
    scan->loads = loaded->dlpi_adds;
    scan->unloads = loaded->dlpi_subs;
    const char *name = loaded->dlpi_name ? loaded->dlpi_name : "";
    size_t index = scan->count++, name_offset = scan->names_size, name_size = strlen(name) + 1;
    scan->names_size += name_size;
    if (scan->count > scan->capacity || scan->names_size > scan->names_capacity)
        return 0;

    struct sighting *sighting = memset(&scan->sightings[index], 0, sizeof *sighting);
    struct module *module = &sighting->module;
    module->info.path = memcpy(scan->names + name_offset, name, name_size);
    module->info.bias = loaded->dlpi_addr;
    size_t count = loaded->dlpi_phnum < MAX_HEADERS ? loaded->dlpi_phnum : MAX_HEADERS;
    uintptr_t headers = (uintptr_t)loaded->dlpi_phdr, vdso = getauxval(AT_SYSINFO_EHDR);
    memory_begin(&scan->memory, 0, 0, false); /* a mapped file may have been cut short */
    if (memory_read_checked(&scan->memory, headers, scan->headers, count * sizeof *scan->headers))
        read_headers(scan, sighting, count);
    if (vdso && headers == vdso + ((const ElfW(Ehdr) *)vdso)->e_phoff)
        describe_vdso(module, (const ElfW(Ehdr) *)vdso);

    /* The list is in load order, and the loader itself is among the program's own libraries. */
    if (index == 0 || (module->info.bias && module->info.bias == getauxval(AT_BASE)))
        for (size_t i = 0; i <= index; i++)
            scan->sightings[i].module.permanent = true;
    return 0;
}

static bool scan_modules(struct scan *scan) {
    for (int try = 0; try < 4; try++) {
        scan->capacity = scan->count + 64;
        scan->names_capacity = scan->names_size + 8192;
        scan->count = scan->names_size = 0;
        free(scan->sightings);
        scan->sightings = malloc(scan->capacity * sizeof *scan->sightings + scan->names_capacity);
        if (!scan->sightings)
            return false;
        scan->names = (char *)(scan->sightings + scan->capacity);
        dl_iterate_phdr(copy_module, scan);
        if (scan->count <= scan->capacity && scan->names_size <= scan->names_capacity)
            return true;
    }
    return false;
}

static int count_changes(struct dl_phdr_info *loaded, size_t size, void *changes) {
    (void)size;
    *(unsigned long long *)changes = loaded->dlpi_adds + loaded->dlpi_subs;
    return 1;
}

/* Then the life of a module: seen, published, unloaded, and at last forgotten. */

static uint32_t last_id, last_version;
static unsigned long long published_loads, published_unloads;
static struct module *unloaded[UNLOADED_KEPT];
static size_t unloaded_count;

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

static void publish(struct snapshot *snapshot, const struct scan *scan) {
    size_t segments = 1;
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
    qsort(snapshot->ranges, snapshot->count, sizeof *snapshot->ranges, by_start);
    consult_maps(snapshot, first_new_id);
    if (published_loads && scan->unloads != published_unloads)
        unloading_seen = true;
    published_loads = scan->loads;
    published_unloads = scan->unloads;
    snapshot->version = ++last_version;
    current = snapshot;
}

/* Samples that name the module may still be in the ring, so its description stays a while. */
static void retire(struct module *module) {
    eh_frame_index_free(module->index);
    struct module **oldest = &unloaded[unloaded_count++ % UNLOADED_KEPT];
    if (*oldest)
        free((char *)(*oldest)->info.path);
    free(*oldest);
    *oldest = module;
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

void modules_refresh(void) {
    static struct scan scan; /* keeps the last sizes, so that one pass is usually enough */
    unsigned long long changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    if (current == &empty_snapshot || changes != published_loads + published_unloads) {
        struct snapshot *spare = reclaim();
        if (spare && scan_modules(&scan))
            publish(spare, &scan);
        free(scan.sightings);
        scan.sightings = NULL;
        reclaim();
    }
    if (atomic_exchange(&any_index_wanted, false))
        build_wanted_indexes(current);
}

uint32_t modules_find(uintptr_t address) {
    const struct code_range *range = modules_search(current, address);
    return range ? range->module->info.id : 0;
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
