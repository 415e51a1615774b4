#include "base/ring.h"

#include <stdbool.h>
#include <string.h>

enum {
    HEADER_SIZE = sizeof(uint64_t), /* the type in the high half, the whole size in the low half */
    MAX_ATTEMPTS = 64,
};

static size_t whole_size(size_t size) {
    return HEADER_SIZE + ((size + 7) & ~(size_t)7);
}

static uint64_t *header_at(const struct ring *ring, uint64_t position) {
    return (uint64_t *)(ring->data + (position & (ring->capacity - 1)));
}

void *ring_reserve(struct ring *ring, size_t size) {
    size_t whole = whole_size(size);
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        uint64_t tail = __atomic_load_n(&ring->tail, __ATOMIC_ACQUIRE);
        uint64_t head = __atomic_load_n(&ring->head, __ATOMIC_RELAXED);
        size_t until_end = ring->capacity - (head & (ring->capacity - 1));
        size_t padding = until_end < whole ? until_end : 0;
        if (head + padding + whole - tail > ring->capacity)
            return NULL;
        if (!__atomic_compare_exchange_n(&ring->head, &head, head + padding + whole, false,
                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
        if (padding)
            __atomic_store_n(header_at(ring, head), padding, __ATOMIC_RELEASE);
        return header_at(ring, head + padding) + 1;
    }
    return NULL;
}

void ring_commit(void *record, size_t size, uint32_t type) {
    uint64_t header = (uint64_t)type << 32 | whole_size(size);
    __atomic_store_n((uint64_t *)record - 1, header, __ATOMIC_RELEASE);
}

const void *ring_peek(struct ring *ring, uint32_t *type) {
    for (;;) {
        uint64_t *place = header_at(ring, ring->tail);
        uint64_t header = __atomic_load_n(place, __ATOMIC_ACQUIRE);
        if (header == 0)
            return NULL;
        *type = (uint32_t)(header >> 32);
        if (*type != RING_DISCARD)
            return place + 1;
        ring_release(ring);
    }
}

void ring_release(struct ring *ring) {
    uint64_t *place = header_at(ring, ring->tail);
    size_t whole = (uint32_t)*place;
    memset(place, 0, whole);
    __atomic_store_n(&ring->tail, ring->tail + whole, __ATOMIC_RELEASE);
}

void ring_rewind(struct ring *ring, size_t beyond) {
    uint64_t empty = ring->tail, offset = empty & (ring->capacity - 1);
    uint64_t start = empty - offset + ring->capacity;
    if (offset > beyond && __atomic_compare_exchange_n(&ring->head, &empty, start, false,
                                                       __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        __atomic_store_n(&ring->tail, start, __ATOMIC_RELEASE);
}

void ring_clear(struct ring *ring) {
    for (; ring->tail != ring->head; ring->tail += HEADER_SIZE)
        *header_at(ring, ring->tail) = 0;
}
