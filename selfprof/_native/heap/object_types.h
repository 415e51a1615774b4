/* Tells whether a live block holds a Python object, and of which type. Not for the hooks.
 * The program runs meanwhile, so everything is read by kernel copy and then checked. */
#pragma once

#include "base/records.h"

enum {
    TYPE_NAME_SIZE = 96
};

/* False if the block does not look like an object. */
bool object_type_name(uintptr_t block, size_t size, char name[TYPE_NAME_SIZE]);
