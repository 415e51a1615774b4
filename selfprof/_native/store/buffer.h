/* Bytes that grow. A buffer that once lacked memory stays marked, so a writer checks only once. */
#pragma once

#include "base/records.h"

/* A view of bytes that belong to someone else. */
struct bytes {
    const char *data;
    size_t size;
};

#define LITERAL(text) ((struct bytes){text, sizeof text - 1})

/* A buffer that holds an array of this type. */
#define ITEMS(type, buffer) ((type *)(buffer)->data)
#define COUNT(type, buffer) ((buffer)->size / sizeof(type))

/* Room for `size` more bytes, or NULL. */
void *buffer_extend(struct sp_buffer *, size_t size);

bool buffer_put(struct sp_buffer *, const void *data, size_t size);

/* Empty it and keep its memory; or give that back too. */
void buffer_empty(struct sp_buffer *);
void buffer_free(struct sp_buffer *);

static inline struct bytes buffer_bytes(const struct sp_buffer *buffer) {
    return (struct bytes){buffer->data, buffer->size};
}

/* A buffer that is used as a map from ids to numbers, which are 0 at first. NULL without memory. */
uint32_t *buffer_slot(struct sp_buffer *, uint32_t id);

bool bytes_equal(struct bytes, struct bytes);
