#include "cpython/cpython.h"

#include "cpython/pycode.h"
#include "cpython/templates.h"

/* 0 for anything but a small positive int. */
static uint32_t small_number(struct memory *memory, uintptr_t object) {
    uint32_t digit;
    bool is_read = object_type(memory, object) == (uintptr_t)&PyLong_Type &&
                   memory_read_checked(memory, object + sizeof(PyVarObject), &digit, sizeof digit);
    return is_read ? digit : 0;
}

/* The key is made of the file's name, since a template may be parsed anew for each request. */
static uint64_t key_of_origin(struct memory *memory, uintptr_t origin) {
    struct text file =
        text_if_string(memory, object_attribute(memory, origin, interned.name, false));
    uint64_t hash = file.size ? text_hash(memory, file, HASHED_TEXT_BYTES, false) : 0;
    if (!hash || pycode_is_known(hash | 1))
        return hash ? hash | 1 : 0;
    uintptr_t name = object_attribute(memory, origin, interned.template_name, false);
    struct code_description description = {
        .texts = {text_if_string(memory, name), TEXT_OF_LITERAL("render"), file, NO_TEXT, NO_TEXT},
        .first_line = 1,
        .counts_in_lines = true,
    };
    return pycode_describe(memory, hash | 1, &description) ? hash | 1 : 0;
}

struct frame templates_django_node(struct memory *memory, uintptr_t frame, bool proven) {
    memory->syscalls_left += 64;
    uintptr_t buffer;
    const uintptr_t *self =
        look_at(memory, frame + FRAME_HEADER_SIZE, sizeof buffer, &buffer, proven);
    /* From 3.14 a local may be a tagged integer, with both of its lowest bits set. */
    uintptr_t node = self && (*self & 3) != 3 ? untagged(*self) : 0;
    uintptr_t token = object_attribute(memory, node, interned.token, proven);
    uint32_t line = small_number(memory, object_attribute(memory, token, interned.lineno, false));
    uint64_t key =
        line ? key_of_origin(memory, object_attribute(memory, node, interned.origin, proven)) : 0;
    return (struct frame){key, line, frame_tag(KIND_PYTHON, ROLE_LEAF, 0)};
}
