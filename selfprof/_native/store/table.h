/* Interns strings of bytes: each distinct key gets an id, which lasts until it is removed.
 * Ids count from 1 and are used again, so they stay small. A table starts zeroed. */
#pragma once

#include "store/buffer.h"

struct table_entry {
    uint32_t hash, next, key_size;
    bool marked;
    _Alignas(8) char data[]; /* the value, then the key */
};

struct table {
    size_t value_size; /* a multiple of 8; each entry has a value this large, zeroed at first */
    size_t count, bytes;
    struct sp_buffer entries; /* pointers, by id */
    uint32_t *buckets, bucket_count, lowest_free;
};

/* 0 if the key is unknown. */
uint32_t table_find(const struct table *, const void *key, size_t size);

/* 0 without memory. */
uint32_t table_intern(struct table *, const void *key, size_t size);

void table_remove(struct table *, uint32_t id);

/* Remove every entry that has not been marked since the last sweep. */
void table_sweep(struct table *);

/* Remove everything, and give the memory back. */
void table_clear(struct table *);

/* The lowest id above `id`, or 0. */
uint32_t table_next(const struct table *, uint32_t id);

/* The body may remove the entry that it is at. */
#define FOR_EACH_ID(id, table) for (uint32_t id = 0; (id = table_next(table, id));)

static inline struct table_entry *table_entry(const struct table *table, uint32_t id) {
    return ITEMS(struct table_entry *, &table->entries)[id];
}

static inline void *table_value(const struct table *table, uint32_t id) {
    return table_entry(table, id)->data;
}

static inline struct bytes table_key(const struct table *table, uint32_t id) {
    const struct table_entry *entry = table_entry(table, id);
    return (struct bytes){entry->data + table->value_size, entry->key_size};
}

static inline void table_mark(struct table *table, uint32_t id) {
    table_entry(table, id)->marked = true;
}
