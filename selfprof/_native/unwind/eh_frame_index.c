#include "unwind/eh_frame_index.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_SECTION_SIZE = 16 << 20
};

struct elf_file {
    int descriptor;
    Elf64_Ehdr header;
    Elf64_Shdr *sections;
    char *names;
    size_t names_size;
};

static bool read_at(const struct elf_file *file, uint64_t offset, void *out, size_t size) {
    return pread(file->descriptor, out, size, (off_t)offset) == (ssize_t)size;
}

/* The copy ends with an extra zero byte. */
static void *read_copy(const struct elf_file *file, uint64_t offset, uint64_t size) {
    void *copy = size <= MAX_SECTION_SIZE ? calloc(1, size + 1) : NULL;
    if (copy && read_at(file, offset, copy, size))
        return copy;
    free(copy);
    return NULL;
}

static bool is_the_loaded_file(const struct elf_file *file, const struct module *module) {
    const struct fingerprint *expected = &module->fingerprint;
    uint8_t found[sizeof expected->bytes];
    struct stat status;
    return fstat(file->descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
           (module->info.build_id_size > 0 || status.st_ino == module->info.inode) &&
           read_at(file, expected->file_offset, found, expected->size) &&
           memcmp(found, expected->bytes, expected->size) == 0;
}

static bool read_section_headers(struct elf_file *file) {
    Elf64_Ehdr *header = &file->header;
    if (!read_at(file, 0, header, sizeof *header) || header->e_shentsize != sizeof(Elf64_Shdr) ||
        header->e_shstrndx >= header->e_shnum)
        return false;
    file->sections = read_copy(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
    if (!file->sections)
        return false;
    file->names_size = file->sections[header->e_shstrndx].sh_size;
    file->names = read_copy(file, file->sections[header->e_shstrndx].sh_offset, file->names_size);
    return file->names != NULL;
}

static const Elf64_Shdr *find_section(const struct elf_file *file, const char *name) {
    for (size_t i = 0; i < file->header.e_shnum; i++) {
        const Elf64_Shdr *section = &file->sections[i];
        if (section->sh_name < file->names_size && !strcmp(file->names + section->sh_name, name))
            return section;
    }
    return NULL;
}

static int by_start(const void *left, const void *right) {
    const struct frame_index_entry *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* Counts the entries, and stores them too once there is room. */
static void list_entries(struct frame_index *index) {
    struct cfi_reader reader = {.budget = SIZE_MAX};
    uintptr_t data = (uintptr_t)index->data;
    struct fde fde;
    index->count = 0;
    for (uintptr_t at = data; at && at - data < index->size; at = fde.program_end) {
        cfi_open_buffer(&reader, index->data, index->size);
        /* The linker leaves the entries of discarded functions at address 0. */
        if (eh_frame_decode(&reader, index, at, &fde) != CFI_OK || fde.start == index->bias ||
            fde.end <= fde.start)
            continue;
        if (index->entries)
            index->entries[index->count] = (struct frame_index_entry){fde.start, at - data};
        index->count++;
    }
}

bool eh_frame_index_fill(struct frame_index *index) {
    list_entries(index);
    if (index->count == 0 || !(index->entries = calloc(index->count, sizeof *index->entries)))
        return false;
    list_entries(index);
    qsort(index->entries, index->count, sizeof *index->entries, by_start);
    return true;
}

static struct frame_index *prepend(struct frame_index *others, const struct elf_file *file,
                                   const Elf64_Shdr *section, uintptr_t bias, bool is_debug_frame) {
    if (!section || section->sh_type == SHT_NOBITS || section->sh_flags & SHF_COMPRESSED)
        return others;
    struct frame_index *index = malloc(sizeof *index);
    if (!index)
        return others;
    *index = (struct frame_index){
        .is_debug_frame = is_debug_frame,
        .bias = bias,
        .address = bias + section->sh_addr,
        .data = read_copy(file, section->sh_offset, section->sh_size),
        .size = section->sh_size,
    };
    if (!index->data || !eh_frame_index_fill(index)) {
        eh_frame_index_free(index);
        return others;
    }
    index->next = others;
    return index;
}

struct frame_index *eh_frame_index_build(const struct module *module) {
    if (module->info.path[0] != '/')
        return NULL;
    struct elf_file file = {.descriptor =
                                open(module->info.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file.descriptor < 0)
        return NULL;
    struct frame_index *index = NULL;
    if (is_the_loaded_file(&file, module) && read_section_headers(&file)) {
        uintptr_t bias = module->info.bias;
        struct cfi_reader reader = {.budget = CFI_BUDGET};
        /* BOLT moves code and leaves .debug_frame as it was. */
        if (!find_section(&file, ".note.bolt_info"))
            index = prepend(index, &file, find_section(&file, ".debug_frame"), bias, true);
        if (!eh_frame_has_table(&reader, module))
            index = prepend(index, &file, find_section(&file, ".eh_frame"), bias, false);
    }
    free(file.sections);
    free(file.names);
    close(file.descriptor);
    return index;
}

void eh_frame_index_free(struct frame_index *index) {
    while (index) {
        struct frame_index *next = index->next;
        free(index->data);
        free(index->entries);
        free(index);
        index = next;
    }
}
