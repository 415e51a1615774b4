/* The places in a loaded object where the loader has put the addresses of other objects' symbols.
 * All of this runs inside dl_iterate_phdr, which keeps the object from being unloaded. */
#pragma once

#include <link.h>

#include "base/records.h"

struct relocation {
    const char *name;
    void **slot;     /* in a writable segment, which RELRO may have protected since */
    bool is_call;    /* of the PLT, which the loader may bind only at its first use */
    bool is_pointer; /* a variable of the program's, and not part of the GOT */
    bool is_defined; /* by this object itself */
    bool is_stub;    /* the program's PLT entry is that function's address for everyone */
};

/* Does nothing if the object's tables cannot be read, or make no sense. */
void relocations_each(const struct dl_phdr_info *, void (*visit)(const struct relocation *, void *),
                      void *argument);

/* Whether these bytes lie in one of its segments that has all of `flags`. */
bool object_holds(const struct dl_phdr_info *, uintptr_t address, size_t size, unsigned flags);

/* NULL if it has no header of this type. */
const ElfW(Phdr) * object_header(const struct dl_phdr_info *, unsigned type);

/* False if its file has been cut short, so that reading it could fault. Ask this first. */
bool object_is_readable(const struct dl_phdr_info *);
