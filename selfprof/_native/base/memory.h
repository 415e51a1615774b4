/* Reads that cannot fault. All of it is safe in signal context, except the first two.
 * These functions may change errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MEMORY_PROBED_PAGES = 32,
    MEMORY_BLOCKS = 61,
    MEMORY_BLOCK_BYTES = 512,
    MEMORY_SYSCALLS = 256, /* what memory_begin allows a sample */
};

/* Blocks that the kernel has copied. A stack takes many small reads, and most have neighbours. */
struct memory_copies {
    uintptr_t addresses[MEMORY_BLOCKS]; /* zero them before each sample */
    char blocks[MEMORY_BLOCKS][MEMORY_BLOCK_BYTES];
};

/* One sample's view of the address space. What it has learned holds for that sample only. */
struct memory {
    uintptr_t direct_start, direct_end; /* proven mapped: the live part of this thread's stack */
    bool foreign;                       /* another thread's memory: always copy by the kernel */
    struct memory_copies *copies;       /* or NULL; only for a thread that stands still */
    uintptr_t probe_start, probe_end;   /* outside these, copy by the kernel too */
    unsigned syscalls_left;             /* when they run out, checked reads fail */
    unsigned probed_count;
    uintptr_t probed[MEMORY_PROBED_PAGES]; /* the latest pages that were found readable */
};

/* Choose and self-test the ways to probe and to copy. False if this process has none. */
bool memory_init(void);

/* Name the one range that stays readable for the life of the process, and so needs no probe. */
void memory_set_permanent(uintptr_t start, uintptr_t end);

/* For a thread with a table of descriptors of its own. Where the kernel has no process_vm_readv,
 * it keeps /proc/self/mem open, which is five times as quick as a pipe. Call it with false before
 * the thread ends. Not for signal context. */
void memory_keep_descriptor(bool keep);

/* In the child of a fork, before any read. */
void memory_after_fork(void);

/* Begin a sample. The direct range may be empty. */
void memory_begin(struct memory *, uintptr_t direct_start, uintptr_t direct_end, bool foreign);

/* Copy through the kernel: right even while another thread unmaps the source. */
bool memory_copy(uintptr_t address, void *out, size_t size);

/* Probe each page once per sample, then read it; or copy, where the view allows no probe. */
bool memory_read_checked(struct memory *, uintptr_t address, void *out, size_t size);

/* A page can be unmapped between its probe and its read, so addresses that may be junk should be
 * probed only where that is unlikely. At first, all addresses are. */
static inline void memory_probe_between(struct memory *memory, uintptr_t start, uintptr_t end) {
    memory->probe_start = start;
    memory->probe_end = end;
}

static inline bool memory_spend_syscall(struct memory *memory) {
    if (memory->syscalls_left == 0)
        return false;
    memory->syscalls_left--;
    return true;
}

static inline bool memory_is_direct(const struct memory *memory, uintptr_t address, size_t size) {
    return address >= memory->direct_start && address < memory->direct_end &&
           size <= memory->direct_end - address;
}

static inline bool memory_read_word(struct memory *memory, uintptr_t address, uintptr_t *out) {
    if (!memory_is_direct(memory, address, sizeof *out))
        return memory_read_checked(memory, address, out, sizeof *out);
    __builtin_memcpy(out, (const void *)address, sizeof *out);
    return true;
}
