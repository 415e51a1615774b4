#include "modules/elf_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_SECTION_SIZE = 16 << 20,
    MAX_NAME_SIZE = 64,
    PIECE_SYMBOLS = 2048,
};

static bool read_at(const struct elf_file *file, uint64_t offset, void *out, size_t size) {
    return pread(file->descriptor, out, size, (off_t)offset) == (ssize_t)size;
}

void *elf_copy(const struct elf_file *file, uint64_t offset, uint64_t size) {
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
    file->sections = elf_copy(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
    if (!file->sections)
        return false;
    file->names_size = file->sections[header->e_shstrndx].sh_size;
    file->names = elf_copy(file, file->sections[header->e_shstrndx].sh_offset, file->names_size);
    return file->names != NULL;
}

const Elf64_Shdr *elf_find_section(const struct elf_file *file, const char *name) {
    for (size_t i = 0; i < file->header.e_shnum; i++) {
        const Elf64_Shdr *section = &file->sections[i];
        if (section->sh_name < file->names_size && !strcmp(file->names + section->sh_name, name))
            return section;
    }
    return NULL;
}

bool elf_open(struct elf_file *file, const struct module *module) {
    if (module->info.path[0] != '/')
        return false;
    *file =
        (struct elf_file){.descriptor = open(module->info.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0)
        return false;
    if (is_the_loaded_file(file, module) && read_section_headers(file))
        return true;
    elf_close(file);
    return false;
}

void elf_close(struct elf_file *file) {
    free(file->sections);
    free(file->names);
    close(file->descriptor);
}

static bool has_name(const struct elf_file *file, uint64_t offset, const char *name) {
    char found[MAX_NAME_SIZE];
    size_t size = strlen(name) + 1;
    return size <= sizeof found && read_at(file, offset, found, size) && !memcmp(found, name, size);
}

uintptr_t elf_find_variable(const struct elf_file *file, const char *name, size_t size) {
    const Elf64_Shdr *data = elf_find_section(file, ".data");
    const Elf64_Shdr *table = elf_find_section(file, ".symtab");
    table = table ? table : elf_find_section(file, ".dynsym");
    if (!data || !table || table->sh_link >= file->header.e_shnum)
        return 0;
    uint64_t names = file->sections[table->sh_link].sh_offset;
    size_t count = table->sh_size / sizeof(Elf64_Sym);
    uintptr_t address = 0;
    for (size_t done = 0; done < count && !address; done += PIECE_SYMBOLS) {
        size_t some = count - done < PIECE_SYMBOLS ? count - done : PIECE_SYMBOLS;
        Elf64_Sym *symbols =
            elf_copy(file, table->sh_offset + done * sizeof *symbols, some * sizeof *symbols);
        if (!symbols)
            break;
        for (const Elf64_Sym *it = symbols; it < symbols + some && !address; it++)
            if (it->st_size == size && it->st_shndx == data - file->sections &&
                has_name(file, names + it->st_name, name))
                address = it->st_value;
        free(symbols);
    }
    return address;
}
