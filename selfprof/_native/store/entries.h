/* The entries of the spool format, which docs/internals/spool-format.md specifies. The store keeps
 * codes, modules and labels in this form, so that writing one is a copy. Every supported machine is
 * little-endian, as the format is. */
#pragma once

#include "store/buffer.h"

enum tag {
    TAG_MODULE = 'M',
    TAG_CODE = 'C',
    TAG_PYTHON_FRAME = 'P',
    TAG_NATIVE_FRAME = 'N',
    TAG_BUILTIN_FRAME = 'G',
    TAG_NAMED_FRAME = 'K',
    TAG_LABEL_SET = 'L',
    TAG_TEXT_LABEL = 'T',
    TAG_NUMBER_LABEL = 'I',
    TAG_WAIT_LABEL = 'U',
    TAG_REQUEST = 'Q',
    TAG_REQUEST_LABELS = 'A',
    TAG_STACKS = 'Z',
    TAG_FORGET = 'F',
    TAG_LASTING_NOTICE = 'B',
    TAG_DROPPED = 'D',
    TAG_MEMORY = 'm',
    TAG_FOOTPRINT = 'r',
    TAG_LEVELS = 'l',
    TAG_WINDOW = 'X',
    TAG_END = 'E',
};

/* The numbers of an entry follow each other without padding. */
#define NUMBERS struct __attribute__((packed))

/* Appends the tag, the numbers, the sizes of the strings, and the strings. */
void entry_put(struct sp_buffer *, enum tag, const void *numbers, size_t numbers_size,
               const struct bytes *strings, size_t string_count);

/* Finds the strings of an entry that entry_put made. Returns its size. */
size_t entry_strings(const char *entry, size_t numbers_size, struct bytes *strings, size_t count);

/* Appends the lowest byte of each number, then the next, and so on, without the final zeros. */
void entry_put_column(struct sp_buffer *, const int64_t *numbers, size_t count);

/* Appends the header that begins a segment. */
void entries_put_header(struct sp_buffer *);

/* Appends these entries as one record, with its size and checksums. */
void entries_put_record(struct sp_buffer *, struct bytes entries);
