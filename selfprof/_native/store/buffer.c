#include "store/buffer.h"

#include <stdlib.h>
#include <string.h>

enum {
    KEPT_BYTES = 256 << 10 /* an emptied buffer that is larger gives its memory back */
};

void *buffer_extend(struct sp_buffer *buffer, size_t size) {
    size_t needed = buffer->size + size;
    if (needed > buffer->capacity || !buffer->data) {
        size_t capacity = needed + needed / 2 + 64;
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size = needed;
    return buffer->data + needed - size;
}

bool buffer_put(struct sp_buffer *buffer, const void *data, size_t size) {
    void *room = buffer_extend(buffer, size);
    if (room && size)
        memcpy(room, data, size);
    return room != NULL;
}

void buffer_empty(struct sp_buffer *buffer) {
    if (buffer->capacity > KEPT_BYTES)
        buffer_free(buffer);
    buffer->size = 0;
    buffer->failed = false;
}

void buffer_free(struct sp_buffer *buffer) {
    free(buffer->data);
    *buffer = (struct sp_buffer){0};
}

uint32_t *buffer_slot(struct sp_buffer *map, uint32_t id) {
    if (id >= COUNT(uint32_t, map)) {
        size_t missing = ((size_t)id + 1) * sizeof id - map->size;
        void *room = buffer_extend(map, missing);
        if (!room)
            return NULL;
        memset(room, 0, missing);
    }
    return &ITEMS(uint32_t, map)[id];
}

bool bytes_equal(struct bytes a, struct bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}
