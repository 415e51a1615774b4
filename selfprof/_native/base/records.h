/* What the handler writes to the ring and the store reads from it, and what both ends share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

#include "core.h"

enum {
    MAX_NATIVE_FRAMES = 512,
    MAX_KERNEL_FRAMES = 64,
    PYTHON_LEAF_FRAMES = 768, /* a deeper Python stack keeps this many from its leaf, */
    PYTHON_ROOT_FRAMES = 256, /* and this many from its root */
    MAX_PYTHON_FRAMES = PYTHON_LEAF_FRAMES + PYTHON_ROOT_FRAMES,
    MAX_CALLEES = 64, /* built-ins and template nodes in one stack; the outermost go unnamed */
    MAX_FRAMES = MAX_NATIVE_FRAMES + MAX_PYTHON_FRAMES + MAX_CALLEES + 8, /* room for markers */
    MAX_LABEL_BYTES = 4608,
};

enum record_type {
    RECORD_SAMPLE = 1,
    RECORD_CODE,
    RECORD_POST,
    RECORD_ALLOCATION,
    RECORD_FREE,
};

enum marker {
    MARKER_LOST,
    MARKER_UNSAMPLED,
    MARKER_SELFPROF,
    MARKER_TRUNCATED,
    MARKER_NATIVE_GAP,
    MARKER_PARTIAL,
    MARKER_NO_PYTHON,
    MARKER_AWAITING,
    MARKER_POOL,
    MARKER_REQUESTS,
    MARKERS
};

enum kind {
    KIND_PYTHON,
    KIND_NATIVE,
    KIND_KERNEL,
    KIND_MARKER,
    KIND_BUILTIN,
};

/* Where a native frame stands among the Python frames. docs/internals/spool-format.md defines the
 * four roles. */
enum role {
    ROLE_LEAF,
    ROLE_EVAL,
    ROLE_BETWEEN,
    ROLE_ROOT
};

enum state {
    STATE_RUNNING,
    STATE_RUNNABLE,
    STATE_GIL,
    STATE_BLOCKED
};

/* kind      key           detail
 * python    code key      instruction index, or NO_INSTRUCTION
 * native    address       offset in the function
 * kernel    address
 * marker    enum marker
 * builtin   code key */
struct frame {
    uint64_t key;
    uint32_t detail;
    uint32_t tag; /* kind, role and module id */
};

#define NO_INSTRUCTION UINT32_MAX

static inline uint32_t frame_tag(enum kind kind, enum role role, uint32_t module) {
    return (uint32_t)kind | (uint32_t)role << 3 | module << 5;
}

static inline enum kind frame_kind(const struct frame *frame) {
    return frame->tag & 7;
}

static inline enum role frame_role(const struct frame *frame) {
    return frame->tag >> 3 & 3;
}

static inline uint32_t frame_module(const struct frame *frame) {
    return frame->tag >> 5;
}

static inline struct frame marker_frame(enum marker marker) {
    return (struct frame){marker, 0, frame_tag(KIND_MARKER, ROLE_LEAF, 0)};
}

/* A lock that records its holder. */
struct lock {
    enum {
        NO_LOCK,
        PTHREAD_MUTEX,
        PYTHON_RLOCK,
        MODULE_LOCK
    } kind;
    uintptr_t address;
};

/* The frames follow it, leaf first, then the record of the caller that a Python pool's thread was
 * working for, if any, then the label bytes. */
struct sample_record {
    int64_t time_ns, weight, wall_ns;
    uint32_t tid, count, state;
    uint32_t frame_count, label_size;
    struct lock lock;    /* that a blocked thread waits for */
    bool transfers;      /* see struct thread_status */
    uint32_t holder_tid; /* of that lock, or of the GIL */
    struct frame holder;
    uint64_t caller_size;
    uint64_t step, collection; /* see cpython/progress.h; 0 where they are not needed */
    int64_t step_seen_ns;      /* when the stack was read */
};

static inline const struct frame *sample_frames(const struct sample_record *record) {
    return (const struct frame *)(record + 1);
}

static inline const struct sample_record *sample_caller(const struct sample_record *record) {
    return record->caller_size ? (const void *)(sample_frames(record) + record->frame_count) : NULL;
}

static inline const char *sample_labels(const struct sample_record *record) {
    return (const char *)(sample_frames(record) + record->frame_count) + record->caller_size;
}

static inline size_t sample_size(const struct sample_record *record) {
    return (size_t)(sample_labels(record) - (const char *)record) + record->label_size;
}

/* Whether they have the same frames and labels. */
static inline bool samples_agree(const struct sample_record *a, const struct sample_record *b) {
    return a->frame_count == b->frame_count && sample_size(a) == sample_size(b) &&
           __builtin_memcmp(a + 1, b + 1, sample_size(a) - sizeof *a) == 0;
}

/* A sampled allocation. The frames and labels of `sample` follow it. */
struct allocation_record {
    int64_t highest; /* the total of live bytes, at its highest since the last of these two kinds */
    uint64_t address;
    int64_t size;
    int64_t objects, bytes; /* that it stands for */
    int32_t slot;           /* in the table of live blocks, or NO_SLOT */
    struct sample_record sample;
};

struct free_record {
    int64_t highest;
    int32_t slot;
};

/* The module's name, the qualified name and the file's name follow it, then the line table and
 * a template's map of lines. It precedes every sample that uses its key. */
struct code_record {
    uint64_t key;
    uint64_t function; /* of a built-in: its address */
    int32_t first_line;
    uint32_t sizes[3];  /* in bytes */
    uint32_t widths[3]; /* bytes a character */
    uint32_t line_table_size, line_map_size;
    bool counts_in_lines; /* its frames give a line in place of an instruction */
};

/* What Python has posted. The content follows it. */
struct post_record {
    uint64_t number;
    uint32_t kind, size;
};

extern struct sp_counters counters;

/* Written only while no thread is armed and no handler runs. */
extern struct sp_config config;

static inline void count(uint64_t *counter, uint64_t amount) {
    __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

static inline void count_lost(uint64_t *cause, int64_t weight) {
    count(cause, 1);
    count(&counters.lost_weight, (uint64_t)weight);
}

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

/* -1 if the clock is gone, as a thread's is once the thread has ended. */
static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) == 0 ? now.tv_sec * SECOND + now.tv_nsec : -1;
}

static inline struct timespec to_timespec(int64_t ns) {
    return (struct timespec){ns / SECOND, ns % SECOND};
}

/* Asks for memory that will be read soon. It cannot fault, whatever the address. */
static inline void prefetch(uintptr_t address, size_t size) {
    for (size_t at = 0; at < size; at += 64)
        __builtin_prefetch((const void *)(address + at));
}

static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Zeroed pages that cost nothing until they are used, and are never given back. NULL on failure. */
static inline void *allocate_pages(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_NOHUGEPAGE);
    return pages;
}
