/* Reads strings, dictionaries and attributes in place. Signal context: any address may be junk. */
#pragma once

#include "base/memory.h"

/* Where the characters of a str, a bytes object or a C string lie. */
struct text {
    uintptr_t data;
    size_t size, width; /* in bytes: of the whole, and of a character */
};

#define NO_TEXT ((struct text){0, 0, 1})
#define TEXT_OF_LITERAL(literal) ((struct text){(uintptr_t)literal, sizeof(literal) - 1, 1})

enum {
    HASHED_TEXT_BYTES = 256
};

/* The names that are looked for. Being interned, they are told by their addresses. */
extern struct interned {
    uintptr_t module_name, name, debug_info, render_annotated, token, lineno, origin, template_name;
} interned;

/* Not signal context; needs the GIL. */
void objects_prepare(void);

/* `proven` says that the object is alive. */
bool text_of_string(struct memory *, uintptr_t object, bool proven, struct text *out);
bool text_of_bytes(struct memory *, uintptr_t object, bool proven, struct text *out);

/* These two give NO_TEXT for anything but a str, or a C string of up to 256 bytes. */
struct text text_if_string(struct memory *, uintptr_t object);
struct text text_if_c_string(struct memory *, uintptr_t address);

/* Whether the text ends with `size` (up to 32) ASCII characters. */
bool text_ends_with(struct memory *, struct text, const char *ending, size_t size);
#define TEXT_ENDS_WITH(memory, text, literal)                                                      \
    text_ends_with(memory, text, literal, sizeof(literal) - 1)

/* Of its last `limit` bytes, which is at most HASHED_TEXT_BYTES. 0 if it cannot be read. */
uint64_t text_hash(struct memory *, struct text, size_t limit, bool proven);

static inline struct text text_head(struct text text, size_t characters) {
    if (text.size > characters * text.width)
        text.size = characters * text.width;
    return text;
}

static inline struct text text_tail(struct text text, size_t characters) {
    struct text part = text_head(text, characters);
    part.data += text.size - part.size;
    return part;
}

/* 0 if the object cannot be read. */
uintptr_t object_type(struct memory *, uintptr_t object);

/* The value of an interned key, if it is among the first `limit` items of the dictionary; else 0.
 */
uintptr_t dict_value(uintptr_t dict, uintptr_t key, size_t limit);

/* What an instance of a Python class itself holds under an interned name; else 0. */
uintptr_t object_attribute(struct memory *, uintptr_t object, uintptr_t name, bool proven);
