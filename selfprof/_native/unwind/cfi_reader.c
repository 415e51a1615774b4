#include "unwind/cfi_reader.h"

/* A kernel copy costs by the call and a direct one by the byte. */
enum {
    DIRECT_WINDOW = 128
};

static void begin(struct cfi_reader *reader, uintptr_t start, uintptr_t end, bool by_kernel) {
    memory_begin(&reader->memory, start, end, by_kernel);
    reader->status = CFI_OK;
    reader->window_size = 0;
}

void cfi_open_mapped(struct cfi_reader *reader, bool may_vanish) {
    begin(reader, 0, 0, may_vanish);
}

void cfi_open_buffer(struct cfi_reader *reader, const void *data, size_t size) {
    begin(reader, (uintptr_t)data, (uintptr_t)data + size, false);
    reader->memory.syscalls_left = 0;
}

bool cfi_refill(struct cfi_reader *reader) {
    struct memory *memory = &reader->memory;
    size_t size = memory->foreign ? CFI_WINDOW : DIRECT_WINDOW;
    uintptr_t start = reader->at;
    if (memory->direct_end == 0) {
        start -= start % size; /* an aligned window lies within one page */
    } else if (!memory_is_direct(memory, start, 1)) {
        cfi_fail(reader, CFI_MALFORMED);
        return false;
    } else if (size > memory->direct_end - start) {
        size = memory->direct_end - start;
    }
    reader->window_size = 0;
    if (reader->budget < size || !memory_read_checked(memory, start, reader->window, size)) {
        cfi_fail(reader, CFI_UNREADABLE);
        return false;
    }
    reader->budget -= size;
    reader->window_start = start;
    reader->window_size = size;
    return true;
}

uint64_t cfi_unsigned(struct cfi_reader *reader, unsigned size) {
    uint64_t value = 0;
    for (unsigned i = 0; i < size; i++)
        value |= (uint64_t)cfi_byte(reader) << 8 * i;
    return value;
}

static int64_t extend_sign(uint64_t value, unsigned bits) {
    return bits >= 64 ? (int64_t)value : (int64_t)(value << (64 - bits)) >> (64 - bits);
}

int64_t cfi_signed(struct cfi_reader *reader, unsigned size) {
    return extend_sign(cfi_unsigned(reader, size), 8 * size);
}

static uint64_t read_leb(struct cfi_reader *reader, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = cfi_byte(reader);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return is_signed ? (uint64_t)extend_sign(value, shift + 7) : value;
    }
    cfi_fail(reader, CFI_MALFORMED);
    return 0;
}

uint64_t cfi_uleb(struct cfi_reader *reader) {
    return read_leb(reader, false);
}

int64_t cfi_sleb(struct cfi_reader *reader) {
    return (int64_t)read_leb(reader, true);
}

void cfi_skip(struct cfi_reader *reader, uint64_t size) {
    if (reader->at > reader->end || size > reader->end - reader->at)
        cfi_fail(reader, CFI_MALFORMED);
    else
        reader->at += size;
}
