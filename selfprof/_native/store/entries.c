#include "store/entries.h"

#include <string.h>

void entry_put(struct sp_buffer *out, enum tag tag, const void *numbers, size_t numbers_size,
               const struct bytes *strings, size_t string_count) {
    buffer_put(out, &(uint8_t){tag}, 1);
    buffer_put(out, numbers, numbers_size);
    for (size_t i = 0; i < string_count; i++)
        buffer_put(out, &(uint32_t){(uint32_t)strings[i].size}, sizeof(uint32_t));
    for (size_t i = 0; i < string_count; i++)
        buffer_put(out, strings[i].data, strings[i].size);
}

size_t entry_strings(const char *entry, size_t numbers_size, struct bytes *strings, size_t count) {
    const char *sizes = entry + 1 + numbers_size, *at = sizes + count * sizeof(uint32_t);
    for (size_t i = 0; i < count; i++) {
        uint32_t size;
        memcpy(&size, sizes + i * sizeof size, sizeof size);
        strings[i] = (struct bytes){at, size};
        at += size;
    }
    return (size_t)(at - entry);
}

void entry_put_column(struct sp_buffer *out, const int64_t *numbers, size_t count) {
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= (uint64_t)numbers[i];
    for (unsigned shift = 0; shift < 64 && bits >> shift; shift += 8) {
        uint8_t *plane = buffer_extend(out, count);
        if (!plane)
            return;
        for (size_t i = 0; i < count; i++)
            plane[i] = (uint8_t)((uint64_t)numbers[i] >> shift);
    }
    while (bits && out->data[out->size - 1] == 0)
        out->size--;
}

void entries_put_header(struct sp_buffer *out) {
    struct bytes header = LITERAL("\x89SPOOL\r\n\2\0\0\0");
    buffer_put(out, header.data, header.size);
}

/* The CRC-32 of zlib, which a process need not have loaded. */
static uint32_t checksum(const void *data, size_t size) {
    static uint32_t remainders[256];
    for (uint32_t byte = 1; !remainders[255]; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320 : 0);
        remainders[byte] = remainder;
    }
    uint32_t sum = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        sum = sum >> 8 ^ remainders[(sum ^ ((const uint8_t *)data)[i]) & 255];
    return ~sum;
}

void entries_put_record(struct sp_buffer *out, struct bytes entries) {
    uint32_t head[] = {(uint32_t)entries.size, checksum(entries.data, entries.size), 0};
    head[2] = checksum(head, 2 * sizeof *head);
    buffer_put(out, head, sizeof head);
    buffer_put(out, entries.data, entries.size);
}
