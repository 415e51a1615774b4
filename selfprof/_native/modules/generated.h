/* Code that a JIT has registered through GDB's interface, as Numba's does. Each registered object
 * is an ELF image, and becomes a module. For modules_refresh alone. */
#pragma once

#include "modules/scan.h"

struct generated_object {
    struct module *module; /* on which it holds a reference */
    size_t segment_count;
    struct code_range segments[MAX_CODE_SEGMENTS];

    uintptr_t image; /* the JIT's own copy, by which it is known */
    uint64_t image_size;
    bool is_registered;
};

/* Call it for each new library, which may have a list of such objects. */
void generated_consider(const struct module *library);

/* Reads the lists, if they have changed. Returns whether the objects have, and calls `release` for
 * the module of each that is gone. */
bool generated_refresh(void (*release)(struct module *));

const struct generated_object *generated_objects(size_t *count);

/* Frees the image of a module that was made here. Does nothing to others. */
void generated_free_image(struct module *);
