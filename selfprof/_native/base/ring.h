/* A queue of variable-sized records: many writers, in signal context, and one reader.
 *
 * `head` and `tail` count bytes and never wrap. A writer claims space by moving `head` with a
 * compare-and-swap, fills it, and then publishes the record's header word with a release store.
 * The reader stops at the first header that is still zero, and zeroes what it has read before it
 * moves `tail`. A record never straddles the end of the buffer: its writer pads up to there.
 * Nobody waits: a writer that finds no room, or loses the race too often, gives up. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct ring {
    char *data;      /* zeroed, and aligned to 8 bytes */
    size_t capacity; /* a power of two */
    _Alignas(64) uint64_t head;
    _Alignas(64) uint64_t tail;
};

enum {
    RING_DISCARD = 0 /* the type of a record that the reader should not see */
};

/* Signal context. Space for `size` bytes, or NULL. Every reservation must be committed. */
void *ring_reserve(struct ring *, size_t size);
void ring_commit(void *record, size_t size, uint32_t type);

/* The reader: the oldest committed record, or NULL; then ring_release once it is done with it. */
const void *ring_peek(struct ring *, uint32_t *type);
void ring_release(struct ring *);

/* The reader: if the ring is empty and has come `beyond` this many bytes, skip to its start. So it
 * mostly stays in a few pages. Meanwhile writers have only that much room. */
void ring_rewind(struct ring *, size_t beyond);

/* Forget everything. No writer may be running. */
void ring_clear(struct ring *);

/* The process's ring, between the handler and the store. */
extern struct ring sample_ring;
