#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/sandbox.h"

enum {
    PAGE = 4096, /* divides every real page size, and fits in the smallest pipe */
    KERNEL_SIGSET_SIZE = 8,
};

static atomic_bool probe_works, readv_works;
static atomic_int own_pid, kept_descriptor;
static _Atomic pthread_t keeper;
static _Atomic uintptr_t permanent_start, permanent_end;

/* The kernel reads the signal set before it looks at `how`, and so changes nothing. */
static bool probe(uintptr_t page) {
    return page != 0 && syscall(SYS_rt_sigprocmask, -1L, page, 0L, (long)KERNEL_SIGSET_SIZE) < 0 &&
           errno == EINVAL;
}

static long copy_by_readv(pid_t pid, uintptr_t address, void *out, size_t size) {
    struct iovec to = {out, size}, from = {(void *)address, size};
    return syscall(SYS_process_vm_readv, (long)pid, &to, 1L, &from, 1L, 0L);
}

/* The pipe lives for one copy. A lasting one could be closed by a program that daemonizes,
 * and its number would then name one of that program's files. */
static bool copy_by_pipe(uintptr_t address, void *out, size_t size) {
    int ends[2];
    if (syscall(SYS_pipe2, ends, (long)(O_CLOEXEC | O_NONBLOCK)) < 0)
        return false;
    size_t done = 0;
    while (done < size) {
        long part = size - done < PAGE ? (long)(size - done) : PAGE;
        if (syscall(SYS_write, (long)ends[1], address + done, part) != part ||
            syscall(SYS_read, (long)ends[0], (char *)out + done, part) != part)
            break;
        done += (size_t)part;
    }
    syscall(SYS_close, (long)ends[0]);
    syscall(SYS_close, (long)ends[1]);
    return done == size;
}

bool memory_copy(uintptr_t address, void *out, size_t size) {
    if (readv_works) {
        long copied = copy_by_readv(own_pid, address, out, size);
        if (copied >= 0 || errno == EFAULT || errno == ENOMEM)
            return copied == (long)size;
        readv_works = false; /* a new filter refuses it, or the main thread has ended */
    }
    if (keeper == pthread_self())
        return syscall(SYS_pread64, (long)kept_descriptor, out, size, address) == (long)size;
    return copy_by_pipe(address, out, size);
}

void memory_begin(struct memory *memory, uintptr_t direct_start, uintptr_t direct_end,
                  bool foreign) {
    memory->direct_start = direct_start;
    memory->direct_end = direct_end;
    memory->foreign = foreign;
    memory->copies = NULL;
    memory->syscalls_left = MEMORY_SYSCALLS;
    memory->probed_count = 0;
    memory_probe_between(memory, 0, UINTPTR_MAX);
}

static bool page_is_readable(struct memory *memory, uintptr_t page) {
    for (unsigned age = 1; age <= memory->probed_count && age <= MEMORY_PROBED_PAGES; age++)
        if (memory->probed[(memory->probed_count - age) % MEMORY_PROBED_PAGES] == page)
            return true;
    if (!memory_spend_syscall(memory) || !probe(page))
        return false;
    memory->probed[memory->probed_count++ % MEMORY_PROBED_PAGES] = page;
    return true;
}

#ifdef __SANITIZE_ADDRESS__
/* Junk may point at freed memory, or into ASan's own shadow, where its checks would fault. */
__attribute__((no_sanitize_address)) static void copy_unwatched(void *out, const void *from,
                                                                size_t size) {
    for (size_t i = 0; i < size; i++)
        ((char *)out)[i] = ((const volatile char *)from)[i];
}
#else
#define copy_unwatched memcpy
#endif

static bool copy_by_blocks(struct memory_copies *copies, uintptr_t address, char *out,
                           size_t size) {
    for (size_t part; size; address += part, out += part, size -= part) {
        size_t offset = address % MEMORY_BLOCK_BYTES;
        size_t index = address / MEMORY_BLOCK_BYTES % MEMORY_BLOCKS;
        if (copies->addresses[index] != address - offset &&
            !memory_copy(address - offset, copies->blocks[index], MEMORY_BLOCK_BYTES))
            return false;
        copies->addresses[index] = address - offset;
        part = MEMORY_BLOCK_BYTES - offset < size ? MEMORY_BLOCK_BYTES - offset : size;
        memcpy(out, copies->blocks[index] + offset, part);
    }
    return true;
}

bool memory_read_checked(struct memory *memory, uintptr_t address, void *out, size_t size) {
    if (size == 0)
        return true;
    if (address < PAGE || size > UINTPTR_MAX - PAGE || address > UINTPTR_MAX - PAGE - size)
        return false;
    bool is_permanent = address + size <= permanent_end && address >= permanent_start;
    if (!is_permanent && !memory_is_direct(memory, address, size)) {
        if (memory->copies && size <= MEMORY_BLOCK_BYTES)
            return memory_spend_syscall(memory) &&
                   copy_by_blocks(memory->copies, address, out, size);
        if (memory->foreign || !probe_works || address < memory->probe_start ||
            address + size > memory->probe_end)
            return memory_spend_syscall(memory) && memory_copy(address, out, size);
        for (uintptr_t page = address / PAGE * PAGE; page < address + size; page += PAGE)
            if (!page_is_readable(memory, page))
                return false;
    }
    copy_unwatched(out, (const void *)address, size);
    return true;
}

/* Nothing below runs in signal context. */

static int try_readv(const void *source) {
    char copy;
    return (int)copy_by_readv((pid_t)syscall(SYS_getpid), (uintptr_t)source, &copy, 1);
}

static bool readv_is_safe_to_try(void) {
    static struct trial trial;
    return sandbox_survives(&trial, try_readv, "");
}

static bool copy_tells_apart(uintptr_t good, uintptr_t bad) {
    uintptr_t word = 0;
    return memory_copy(good, &word, sizeof word) && word == *(const uintptr_t *)good &&
           !memory_copy(bad, &word, sizeof word);
}

bool memory_init(void) {
    static const uintptr_t known = 0x5e1f9a0f;
    void *forbidden = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (forbidden == MAP_FAILED)
        return false;
    uintptr_t good = (uintptr_t)&known, bad = (uintptr_t)forbidden;
    own_pid = getpid();
    probe_works = probe(good) && !probe(bad);
    readv_works = readv_is_safe_to_try();
    bool works = copy_tells_apart(good, bad);
    if (!works) {
        readv_works = false;
        works = copy_tells_apart(good, bad);
    }
    munmap(forbidden, PAGE);
    return works;
}

void memory_set_permanent(uintptr_t start, uintptr_t end) {
    permanent_start = start;
    permanent_end = end;
}

void memory_keep_descriptor(bool keep) {
    int descriptor = keep && !readv_works ? open("/proc/self/mem", O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor >= 0) {
        keeper = 0;
        kept_descriptor = descriptor;
        keeper = pthread_self();
    } else if (keeper == pthread_self()) {
        keeper = 0;
    }
}

void memory_after_fork(void) {
    keeper = 0;
    own_pid = getpid();
}
