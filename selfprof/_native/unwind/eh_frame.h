/* Finds and decodes the entries of .eh_frame and .debug_frame. Safe in signal context. */
#pragma once

#include "modules/module.h"
#include "unwind/cfi_reader.h"

/* An FDE and its CIE. Positions are those of the reader that found it. */
struct fde {
    uintptr_t start, end; /* the code that it covers */
    uintptr_t cie_program, cie_end, program, program_end;
    uint64_t code_factor, data_factor, return_column;
    uintptr_t absolute_base, relative_base; /* what encoded pointers count from */
    uint8_t pointer_encoding;
    bool has_augmentation, is_signal_frame;
};

/* A copy of a section that has no search table in memory, with a table of our own. */
struct frame_index {
    struct frame_index *next;
    bool is_debug_frame;
    uintptr_t bias, address; /* at run time, of the module and of the section */
    uint8_t *data;
    size_t size, count;
    struct frame_index_entry {
        uintptr_t start;
        size_t offset;
    } *entries; /* sorted */
};

/* Search the module's own table, then `index`. Leaves the reader open on what it found.
 * After CFI_MISSING, fde->end is the end of an earlier FDE, or 0. */
enum cfi_status eh_frame_find(struct cfi_reader *, const struct module *,
                              const struct frame_index *index, uintptr_t address, struct fde *);

/* Whether there is a search table that eh_frame_find can use. */
bool eh_frame_has_table(struct cfi_reader *, const struct module *);

/* Decode the entry at `position`, in `index` or else in mapped memory. CFI_MISSING for a CIE.
 * fde->program_end is where the next entry starts, or 0 if that is unknown. */
enum cfi_status eh_frame_decode(struct cfi_reader *, const struct frame_index *index,
                                uintptr_t position, struct fde *);

uintptr_t eh_frame_code_pointer(struct cfi_reader *, const struct fde *);
