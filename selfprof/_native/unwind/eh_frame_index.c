#include "unwind/eh_frame_index.h"

#include "modules/elf_file.h"

#include <stdlib.h>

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
        .data = elf_copy(file, section->sh_offset, section->sh_size),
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
    struct elf_file file;
    if (!elf_open(&file, module))
        return NULL;
    struct frame_index *index = NULL;
    uintptr_t bias = module->info.bias;
    struct cfi_reader reader = {.budget = CFI_BUDGET};
    /* BOLT moves code and leaves .debug_frame as it was. */
    if (!elf_find_section(&file, ".note.bolt_info"))
        index = prepend(index, &file, elf_find_section(&file, ".debug_frame"), bias, true);
    if (!eh_frame_has_table(&reader, module))
        index = prepend(index, &file, elf_find_section(&file, ".eh_frame"), bias, false);
    elf_close(&file);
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
