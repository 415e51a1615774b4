/* The JIT changes its list without a lock that we could take, so all of it is read by kernel copy,
 * and checked. A list that was caught in a change is read again, since its head then differs. */
#include "modules/generated.h"

#include "modules/elf_file.h"
#include "unwind/eh_frame_index.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_LISTS = 4,
    MAX_OBJECTS = 8192,
    MAX_IMAGE_BYTES = 4 << 20,
    MAX_BYTES = 64 << 20, /* of all images */
    MAX_TRIES = 8,        /* at objects that are registered but not yet relocated */
    MAX_PADDING = 64,     /* between sections that count as one segment */
};

#define GENERATED_PATH "[jit]"

/* These two are GDB's. */
struct jit_descriptor {
    uint32_t version, action;
    uintptr_t relevant_entry, first_entry;
};

struct jit_entry {
    uintptr_t next, previous, image;
    uint64_t image_size;
};

static struct list {
    uintptr_t address;
    struct list_head {
        struct jit_descriptor descriptor;
        struct jit_entry first;
    } head;
} lists[MAX_LISTS];
static size_t list_count;

static struct generated_object objects[MAX_OBJECTS];
static size_t object_count, image_bytes;
static unsigned tries_left;

/* The symbol is often local. Searching a large file's table takes milliseconds, so only LLVM's
 * libraries are searched. */
void generated_consider(const struct module *library) {
    const char *name = strrchr(library->info.path, '/');
    struct elf_file file;
    if (!name || !(strstr(name, "llvm") || strstr(name, "LLVM")) || list_count == MAX_LISTS ||
        !elf_open(&file, library))
        return;
    uintptr_t address =
        elf_find_variable(&file, "__jit_debug_descriptor", sizeof(struct jit_descriptor));
    elf_close(&file);
    if (address)
        lists[list_count++] = (struct list){.address = library->info.bias + address};
}

struct image {
    char *data;
    size_t size, section_count;
    Elf64_Shdr *sections;
};

/* NULL unless it lies within the image, and is aligned. */
static void *image_part(const struct image *image, uint64_t offset, uint64_t size) {
    bool fits = offset <= image->size && size <= image->size - offset && offset % 8 == 0;
    return fits ? image->data + offset : NULL;
}

static bool find_sections(struct image *image) {
    const Elf64_Ehdr *header = image_part(image, 0, sizeof *header);
    if (!header || memcmp(header->e_ident, ELFMAG "\2", SELFMAG + 1) != 0 ||
        header->e_type != ET_REL || header->e_shstrndx >= header->e_shnum)
        return false;
    image->section_count = header->e_shnum;
    image->sections = image_part(image, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
    return image->sections != NULL;
}

static const Elf64_Shdr *find_eh_frame(const struct image *image) {
    static const char wanted[] = ".eh_frame";
    const Elf64_Shdr *names = &image->sections[((const Elf64_Ehdr *)image->data)->e_shstrndx];
    for (const Elf64_Shdr *it = image->sections; it < image->sections + image->section_count;
         it++) {
        uint64_t at = names->sh_offset + it->sh_name;
        if (at < image->size && image->size - at >= sizeof wanted &&
            memcmp(image->data + at, wanted, sizeof wanted) == 0)
            return it->sh_addr && it->sh_size <= image->size ? it : NULL;
    }
    return NULL;
}

static int by_address(const void *left, const void *right) {
    const uintptr_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* The JIT has set each section's address, but symbols still count from their sections. */
static void place_symbols(const struct image *image, const Elf64_Shdr *table,
                          struct module *module) {
    Elf64_Sym *symbols = image_part(image, table->sh_offset, table->sh_size);
    size_t count = table->sh_size / sizeof *symbols;
    if (!symbols || module->functions ||
        !(module->functions = calloc(count + 1, sizeof(uintptr_t))))
        return;
    for (Elf64_Sym *it = symbols; it < symbols + count; it++) {
        if (it->st_shndx < image->section_count)
            it->st_value += image->sections[it->st_shndx].sh_addr;
        if (ELF64_ST_TYPE(it->st_info) == STT_FUNC && it->st_size)
            module->functions[module->function_count++] = it->st_value;
    }
    qsort(module->functions, module->function_count, sizeof(uintptr_t), by_address);
}

static void add_generated_code(struct generated_object *object, const Elf64_Shdr *section) {
    struct module_info *info = &object->module->info;
    struct code_range range = {section->sh_addr, section->sh_addr + section->sh_size,
                               object->module};
    struct code_range *next = &object->segments[object->segment_count];
    if (object->segment_count && range.start - next[-1].end < MAX_PADDING)
        next[-1].end = range.end;
    else if (object->segment_count < MAX_CODE_SEGMENTS)
        object->segments[object->segment_count++] = range;
    info->start = info->start && info->start < range.start ? info->start : range.start;
    info->end = info->end > range.end ? info->end : range.end;
}

/* Only the loaded .eh_frame is relocated, and that happens just after the object is registered.
 * NULL until then. */
static struct frame_index *index_loaded(const Elf64_Shdr *section, const struct module_info *info) {
    struct frame_index *index = calloc(1, sizeof *index);
    if (!index)
        return NULL;
    *index = (struct frame_index){
        .address = section->sh_addr, .data = malloc(section->sh_size), .size = section->sh_size};
    if (index->data && memory_copy(index->address, index->data, index->size) &&
        eh_frame_index_fill(index) && index->entries[0].start >= info->start &&
        index->entries[index->count - 1].start < info->end)
        return index;
    eh_frame_index_free(index);
    return NULL;
}

enum outcome {
    LOADED,
    REFUSED,
    NOT_YET
};

static enum outcome fill_object(struct generated_object *object, struct image *image) {
    if (!memory_copy(object->image, image->data, image->size) || !find_sections(image))
        return REFUSED;
    for (const Elf64_Shdr *it = image->sections; it < image->sections + image->section_count;
         it++) {
        if (it->sh_type == SHT_SYMTAB)
            place_symbols(image, it, object->module);
        if (it->sh_flags & SHF_EXECINSTR && it->sh_addr && it->sh_addr + it->sh_size > it->sh_addr)
            add_generated_code(object, it);
    }
    if (object->segment_count == 0)
        return REFUSED;
    const Elf64_Shdr *eh_frame = find_eh_frame(image);
    object->module->index = eh_frame ? index_loaded(eh_frame, &object->module->info) : NULL;
    return eh_frame && !object->module->index && tries_left ? NOT_YET : LOADED;
}

/* An object that is refused is kept too, without a module, so that it is not read again. */
static enum outcome load_object(struct generated_object *object, const struct jit_entry *entry) {
    *object = (struct generated_object){.image = entry->image, .image_size = entry->image_size};
    size_t size = entry->image_size;
    if (size > MAX_IMAGE_BYTES || image_bytes + size > MAX_BYTES)
        return REFUSED;
    struct image image = {.data = malloc(size), .size = size};
    struct module *module = object->module = calloc(1, sizeof *module);
    char *path = strdup(GENERATED_PATH);
    enum outcome outcome = image.data && module && path ? fill_object(object, &image) : REFUSED;
    if (outcome != LOADED) {
        free(image.data);
        free(module ? module->functions : NULL);
        free(module);
        free(path);
        object->module = NULL;
        object->segment_count = 0;
        return outcome;
    }
    module->info.path = path;
    module->info.image = (uintptr_t)image.data;
    module->info.image_size = size;
    module->index_tried = true;
    module->references = 1;
    image_bytes += size;
    return LOADED;
}

void generated_free_image(struct module *module) {
    if (module->info.image && strcmp(module->info.path, GENERATED_PATH) == 0) {
        free((void *)module->info.image);
        free(module->functions);
        image_bytes -= module->info.image_size;
    }
}

/* A list has its newest entry first, so the next one is mostly just before the last. */
static struct generated_object *find_object(const struct jit_entry *entry) {
    static size_t last;
    for (size_t i = 1; i <= object_count; i++) {
        size_t index = (last + object_count - i) % object_count;
        if (objects[index].image == entry->image && objects[index].image_size == entry->image_size)
            return &objects[last = index];
    }
    return NULL;
}

struct reading {
    bool has_news, is_whole, must_retry;
};

static void read_list(uintptr_t address, struct reading *reading) {
    struct jit_entry entry;
    for (size_t i = 0; address && i < MAX_OBJECTS; i++, address = entry.next) {
        if (!memory_copy(address, &entry, sizeof entry))
            break;
        struct generated_object *object = find_object(&entry);
        if (!object && object_count < MAX_OBJECTS) {
            enum outcome outcome = load_object(&objects[object_count], &entry);
            object = outcome == NOT_YET ? NULL : &objects[object_count++];
            reading->has_news |= outcome == LOADED;
            reading->must_retry |= outcome == NOT_YET;
        }
        if (object)
            object->is_registered = true;
    }
    reading->is_whole &= address == 0;
}

static bool heads_have_changed(void) {
    bool changed = false;
    for (struct list *list = lists; list < lists + list_count; list++) {
        struct list_head head = {0};
        if (!memory_copy(list->address, &head.descriptor, sizeof head.descriptor) ||
            head.descriptor.version != 1 || !head.descriptor.first_entry ||
            !memory_copy(head.descriptor.first_entry, &head.first, sizeof head.first))
            head = (struct list_head){0};
        changed |= memcmp(&head, &list->head, sizeof head) != 0;
        list->head = head;
    }
    return changed;
}

bool generated_refresh(void (*release)(struct module *)) {
    if (heads_have_changed())
        tries_left = MAX_TRIES;
    else if (tries_left)
        tries_left--;
    else
        return false;
    struct reading reading = {.is_whole = true};
    for (size_t i = 0; i < list_count; i++)
        read_list(lists[i].head.descriptor.first_entry, &reading);
    size_t kept = 0;
    for (struct generated_object *it = objects; it < objects + object_count; it++) {
        if (it->is_registered || !reading.is_whole) {
            it->is_registered = false;
            objects[kept++] = *it;
        } else if (it->module) {
            release(it->module);
            reading.has_news = true;
        }
    }
    object_count = kept;
    if (reading.is_whole && !reading.must_retry)
        tries_left = 0;
    return reading.has_news;
}

const struct generated_object *generated_objects(size_t *count) {
    *count = object_count;
    return objects;
}
