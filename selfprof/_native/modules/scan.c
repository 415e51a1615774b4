#include "modules/scan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

enum {
    MAX_NOTES = 16
};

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

bool modules_scan(struct scan *scan) {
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

unsigned long long modules_scan_changes(void) {
    unsigned long long changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    return changes;
}
