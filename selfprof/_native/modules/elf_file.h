/* The sections of a loaded module's file. Not for signal context. */
#pragma once

#include "modules/module.h"

#include <elf.h>

struct elf_file {
    int descriptor;
    Elf64_Ehdr header;
    Elf64_Shdr *sections;
    char *names;
    size_t names_size;
};

/* False, with nothing to close, if the file is damaged or is no longer the one that was loaded. */
bool elf_open(struct elf_file *, const struct module *);
void elf_close(struct elf_file *);

const Elf64_Shdr *elf_find_section(const struct elf_file *, const char *name);

/* A copy of up to 16 MB, with an extra zero byte at its end, for the caller to free; or NULL. */
void *elf_copy(const struct elf_file *, uint64_t offset, uint64_t size);

/* The address in the file of a variable of this name and size in .data, local or not; or 0. */
uintptr_t elf_find_variable(const struct elf_file *, const char *name, size_t size);
