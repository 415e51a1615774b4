/* A cursor over bytes that may be false, or vanish. Safe in signal context.
 * After a failure every read gives 0, so a parser need only check the status at its end. */
#pragma once

#include "base/memory.h"

enum cfi_status {
    CFI_OK,
    CFI_MISSING,    /* no entry covers the address */
    CFI_MALFORMED,  /* or unsupported, or in need of an unknown register */
    CFI_UNREADABLE, /* this time: not worth remembering */
};

enum {
    CFI_WINDOW = 2048,
    CFI_BUDGET = 1 << 20, /* bytes that one walk may fetch, which bounds its time */
};

struct cfi_reader {
    uintptr_t at, end;
    enum cfi_status status;
    size_t budget; /* set by the owner */
    uintptr_t window_start;
    size_t window_size;
    struct memory memory;
    uint8_t window[CFI_WINDOW];
};

/* Read mapped memory; by kernel copy if another thread could unmap it. */
void cfi_open_mapped(struct cfi_reader *, bool may_vanish);

/* Read a buffer of ours, and nothing around it. */
void cfi_open_buffer(struct cfi_reader *, const void *data, size_t size);

/* Fetch the bytes at the cursor. */
bool cfi_refill(struct cfi_reader *);

uint64_t cfi_unsigned(struct cfi_reader *, unsigned size);
int64_t cfi_signed(struct cfi_reader *, unsigned size);
uint64_t cfi_uleb(struct cfi_reader *);
int64_t cfi_sleb(struct cfi_reader *);
void cfi_skip(struct cfi_reader *, uint64_t size);

static inline void cfi_fail(struct cfi_reader *reader, enum cfi_status status) {
    if (reader->status == CFI_OK)
        reader->status = status;
}

static inline void cfi_seek(struct cfi_reader *reader, uintptr_t at, uintptr_t end) {
    reader->at = at;
    reader->end = end;
}

static inline bool cfi_more(const struct cfi_reader *reader) {
    return reader->status == CFI_OK && reader->at < reader->end;
}

static inline uint8_t cfi_byte(struct cfi_reader *reader) {
    if (!cfi_more(reader)) {
        cfi_fail(reader, CFI_MALFORMED);
        return 0;
    }
    if (reader->at - reader->window_start >= reader->window_size && !cfi_refill(reader))
        return 0;
    return reader->window[reader->at++ - reader->window_start];
}
