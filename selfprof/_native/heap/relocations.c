#include "heap/relocations.h"

#include <string.h>

#include "base/memory.h"

#if defined(__x86_64__)
enum {
    CALL = R_X86_64_JUMP_SLOT,
    ADDRESS = R_X86_64_GLOB_DAT,
    POINTER = R_X86_64_64,
};
#else
enum {
    CALL = R_AARCH64_JUMP_SLOT,
    ADDRESS = R_AARCH64_GLOB_DAT,
    POINTER = R_AARCH64_ABS64,
};
#endif

#define FOR_EACH_HEADER(it, object)                                                                \
    for (const ElfW(Phdr) *it = (object)->dlpi_phdr;                                               \
         it < (object)->dlpi_phdr + (object)->dlpi_phnum; it++)

struct tables {
    uintptr_t symbols, strings, calls, others;
    size_t strings_size, calls_size, others_size, relative_count;
};

bool object_holds(const struct dl_phdr_info *object, uintptr_t address, size_t size,
                  unsigned flags) {
    FOR_EACH_HEADER (header, object) {
        uintptr_t offset = address - object->dlpi_addr - header->p_vaddr;
        if (header->p_type == PT_LOAD && (header->p_flags & flags) == flags &&
            offset < header->p_memsz && size <= header->p_memsz - offset)
            return true;
    }
    return false;
}

const ElfW(Phdr) * object_header(const struct dl_phdr_info *object, unsigned type) {
    FOR_EACH_HEADER (header, object)
        if (header->p_type == type)
            return header;
    return NULL;
}

bool object_is_readable(const struct dl_phdr_info *object) {
    char byte;
    if (!memory_copy((uintptr_t)(object->dlpi_phdr + object->dlpi_phnum) - 1, &byte, 1))
        return false;
    FOR_EACH_HEADER (header, object)
        if (header->p_type == PT_LOAD && header->p_flags & PF_R && header->p_filesz &&
            !memory_copy(object->dlpi_addr + header->p_vaddr + header->p_filesz - 1, &byte, 1))
            return false;
    return true;
}

/* glibc adds the bias to the addresses in the dynamic section, where it can. musl never does. */
static uintptr_t loaded_address(const struct dl_phdr_info *object, uintptr_t address) {
    return object_holds(object, address, 1, PF_R) ? address : address + object->dlpi_addr;
}

static struct tables find_tables(const struct dl_phdr_info *object) {
    struct tables tables = {0};
    const ElfW(Phdr) *header = object_header(object, PT_DYNAMIC);
    uintptr_t start = header ? object->dlpi_addr + header->p_vaddr : 0;
    if (!header || !object_holds(object, start, header->p_memsz, PF_R))
        return tables;
    const ElfW(Dyn) *entry = (const void *)start, *end = entry + header->p_memsz / sizeof *entry;
    for (; entry < end && entry->d_tag != DT_NULL; entry++) {
        uintptr_t value = entry->d_un.d_val;
        switch (entry->d_tag) {
        case DT_SYMTAB:
            tables.symbols = loaded_address(object, value);
            break;
        case DT_STRTAB:
            tables.strings = loaded_address(object, value);
            break;
        case DT_JMPREL:
            tables.calls = loaded_address(object, value);
            break;
        case DT_RELA:
            tables.others = loaded_address(object, value);
            break;
        case DT_STRSZ:
            tables.strings_size = value;
            break;
        case DT_PLTRELSZ:
            tables.calls_size = value;
            break;
        case DT_RELASZ:
            tables.others_size = value;
            break;
        case DT_RELACOUNT:
            tables.relative_count = value;
            break;
        }
    }
    return tables;
}

static bool read_relocation(const struct dl_phdr_info *object, const struct tables *tables,
                            const ElfW(Rela) * entry, struct relocation *out) {
    unsigned type = ELF64_R_TYPE(entry->r_info);
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)tables->symbols + ELF64_R_SYM(entry->r_info);
    uintptr_t slot = object->dlpi_addr + entry->r_offset;
    if ((type != CALL && type != ADDRESS && type != POINTER) || entry->r_addend ||
        !object_holds(object, (uintptr_t)symbol, sizeof *symbol, PF_R) ||
        ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT || symbol->st_name >= tables->strings_size ||
        slot % sizeof(void *) || !object_holds(object, slot, sizeof(void *), PF_R | PF_W))
        return false;
    *out = (struct relocation){
        .name = (const char *)tables->strings + symbol->st_name,
        .slot = (void **)slot,
        .is_call = type == CALL,
        .is_pointer = type == POINTER,
        .is_defined = symbol->st_shndx != SHN_UNDEF,
        .is_stub = symbol->st_shndx == SHN_UNDEF && symbol->st_value,
    };
    return true;
}

void relocations_each(const struct dl_phdr_info *object,
                      void (*visit)(const struct relocation *, void *), void *argument) {
    struct tables tables = find_tables(object);
    if (!tables.symbols || tables.symbols % sizeof(void *) || !tables.strings_size ||
        !object_holds(object, tables.strings, tables.strings_size, PF_R) ||
        ((const char *)tables.strings)[tables.strings_size - 1])
        return;
    const struct {
        uintptr_t start;
        size_t size, first; /* the relative ones come first, name no symbol, and may be millions */
    } parts[] = {{tables.calls, tables.calls_size, 0},
                 {tables.others, tables.others_size, tables.relative_count}};
    for (size_t part = 0; part < 2; part++) {
        if (parts[part].start % sizeof(void *) ||
            !object_holds(object, parts[part].start, parts[part].size, PF_R))
            continue;
        const ElfW(Rela) *entries = (const void *)parts[part].start;
        struct relocation found;
        for (size_t i = parts[part].first; i < parts[part].size / sizeof *entries; i++)
            if (read_relocation(object, &tables, &entries[i], &found))
                visit(&found, argument);
    }
}
