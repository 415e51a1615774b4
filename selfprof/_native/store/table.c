#include "store/table.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_BUCKETS = 16,
    OVERHEAD_BYTES = 32, /* of an entry: malloc's header, its pointer and its bucket */
};

static uint32_t hash_of(const char *key, size_t size) {
    uint64_t hash = size, word;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, key + at, sizeof word);
        hash = hash_mix(hash, word);
    }
    for (word = 0; at < size; at++)
        word = word << 8 | (uint8_t)key[at];
    return (uint32_t)hash_mix(hash, word);
}

static uint32_t end_of(const struct table *table) {
    return (uint32_t)COUNT(struct table_entry *, &table->entries);
}

static uint32_t *bucket_of(const struct table *table, uint32_t hash) {
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static size_t entry_size(const struct table *table, size_t key_size) {
    return sizeof(struct table_entry) + table->value_size + key_size;
}

static uint32_t find(const struct table *table, struct bytes key, uint32_t hash) {
    uint32_t id = table->count ? *bucket_of(table, hash) : 0;
    while (id && (table_entry(table, id)->hash != hash || !bytes_equal(table_key(table, id), key)))
        id = table_entry(table, id)->next;
    return id;
}

uint32_t table_find(const struct table *table, const void *key, size_t size) {
    return find(table, (struct bytes){key, size}, hash_of(key, size));
}

static void link_in(struct table *table, uint32_t id) {
    struct table_entry *entry = table_entry(table, id);
    entry->next = *bucket_of(table, entry->hash);
    *bucket_of(table, entry->hash) = id;
}

static bool add_buckets(struct table *table) {
    uint32_t count = table->bucket_count ? 2 * table->bucket_count : FIRST_BUCKETS;
    uint32_t *buckets = calloc(count, sizeof *buckets);
    if (!buckets)
        return false;
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
    FOR_EACH_ID (id, table)
        link_in(table, id);
    return true;
}

static uint32_t free_id(struct table *table) {
    uint32_t id = table->lowest_free ? table->lowest_free : 1;
    while (id < end_of(table) && table_entry(table, id))
        id++;
    while (id >= end_of(table))
        if (!buffer_put(&table->entries, &(void *){NULL}, sizeof(void *)))
            return 0;
    return table->lowest_free = id;
}

uint32_t table_intern(struct table *table, const void *key, size_t size) {
    uint32_t hash = hash_of(key, size), id = find(table, (struct bytes){key, size}, hash);
    if (id)
        return id;
    if (2 * table->count >= table->bucket_count && !add_buckets(table))
        return 0;
    struct table_entry *entry = (id = free_id(table)) ? malloc(entry_size(table, size)) : NULL;
    if (!entry)
        return 0;
    *entry = (struct table_entry){.hash = hash, .key_size = (uint32_t)size};
    memset(entry->data, 0, table->value_size);
    if (size)
        memcpy(entry->data + table->value_size, key, size);
    ITEMS(struct table_entry *, &table->entries)[id] = entry;
    link_in(table, id);
    table->count++;
    table->bytes += entry_size(table, size) + OVERHEAD_BYTES;
    return id;
}

void table_remove(struct table *table, uint32_t id) {
    struct table_entry *entry = table_entry(table, id);
    uint32_t *link = bucket_of(table, entry->hash);
    while (*link != id)
        link = &table_entry(table, *link)->next;
    *link = entry->next;
    ITEMS(struct table_entry *, &table->entries)[id] = NULL;
    table->lowest_free = id < table->lowest_free ? id : table->lowest_free;
    table->count--;
    table->bytes -= entry_size(table, entry->key_size) + OVERHEAD_BYTES;
    free(entry);
}

void table_sweep(struct table *table) {
    FOR_EACH_ID (id, table) {
        if (table_entry(table, id)->marked)
            table_entry(table, id)->marked = false;
        else
            table_remove(table, id);
    }
}

void table_clear(struct table *table) {
    FOR_EACH_ID (id, table)
        free(table_entry(table, id));
    buffer_free(&table->entries);
    free(table->buckets);
    *table = (struct table){.value_size = table->value_size};
}

uint32_t table_next(const struct table *table, uint32_t id) {
    while (++id < end_of(table))
        if (table_entry(table, id))
            return id;
    return 0;
}
