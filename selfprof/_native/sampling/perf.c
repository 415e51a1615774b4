#include "sampling/perf.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sandbox.h"
#include "sampling/perf_abi.h"

enum {
    MAX_DESCRIPTORS = 256,
    DESCRIPTOR_SHARE = 8, /* of the process's limit, we take at most one in this many */
    RING_BYTES = 64 * 1024,
    SAMPLES_PER_PERIOD_CHANGE = 64,
    MAX_SKIPPED_RECORDS = 16,
};

static size_t open_count;
static size_t page_size;

static int open_event(const struct sp_config *wanted, pid_t tid, int64_t period) {
    static const struct {
        uint32_t type, number;
    } events[] = {
        [SP_CPU] = {PERF_SOFTWARE, 1},          [SP_PAGE_FAULTS] = {PERF_SOFTWARE, 2},
        [SP_CYCLES] = {PERF_HARDWARE, 0},       [SP_INSTRUCTIONS] = {PERF_HARDWARE, 1},
        [SP_CACHE_MISSES] = {PERF_HARDWARE, 3}, [SP_BRANCH_MISSES] = {PERF_HARDWARE, 5},
    };
    /* Close-on-exec is not enough: a forked child's copy would keep the event alive in the program
     * that we exec, and its signal would kill that program. */
    struct perf_attributes attributes = {
        .type = events[wanted->event].type,
        .size = sizeof attributes,
        .number = events[wanted->event].number,
        .period = (uint64_t)period,
        .sample_type = wanted->kernel ? PERF_WANT_CALL_CHAIN : 0,
        .flags = PERF_DISABLED | PERF_NO_HYPERVISOR | PERF_REMOVE_ON_EXEC |
                 (wanted->kernel ? PERF_NO_USER_CHAIN : PERF_NO_KERNEL),
        .wakeup_events = 1,
    };
    return (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_OPEN_CLOEXEC);
}

static int try_event(const void *wanted) {
    int fd = open_event(wanted, 0, SECOND);
    if (fd < 0)
        return errno;
    syscall(SYS_close, fd);
    return 0;
}

int sp_try_perf(const struct sp_config *wanted) {
    static struct trial trial;
    return sandbox_survives(&trial, try_event, wanted) ? try_event(wanted) : EPERM;
}

static bool has_descriptor_to_spare(void) {
    struct rlimit limit;
    return open_count < MAX_DESCRIPTORS && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           open_count < limit.rlim_cur / DESCRIPTOR_SHARE;
}

static bool map_ring(struct thread *thread, int fd) {
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    void *ring = mmap(NULL, page_size + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    thread->perf_ring = ring == MAP_FAILED ? NULL : ring;
    return thread->perf_ring != NULL;
}

bool perf_open(struct thread *thread) {
    if (!has_descriptor_to_spare())
        return false;
    int fd = open_event(&config, thread->tid, 1 + thread_random(thread, config.period));
    if (fd < 0)
        return false;
    if (syscall(SYS_ioctl, fd, PERF_GET_ID, &thread->perf_id) != 0) {
        close(fd);
        return false;
    }
    open_count++;
    thread->perf_period = 0;
    thread->perf_fd = fd;
    struct f_owner_ex owner = {F_OWNER_TID, thread->tid};
    if ((!config.kernel || map_ring(thread, fd)) && fcntl(fd, F_SETOWN_EX, &owner) == 0 &&
        fcntl(fd, F_SETSIG, config.perf_signal) == 0 && fcntl(fd, F_SETFL, O_ASYNC) == 0 &&
        syscall(SYS_ioctl, fd, PERF_ENABLE, 0) == 0)
        return true;
    perf_close(thread);
    return false;
}

void perf_close(struct thread *thread) {
    int fd = thread->perf_fd;
    if (fd < 0)
        return;
    thread->perf_fd = -1;
    open_count--;
    if (thread->perf_ring)
        munmap(thread->perf_ring, page_size + RING_BYTES);
    thread->perf_ring = NULL;
    /* A daemon may have closed it, and the number may be one of the application's files by now. */
    uint64_t id;
    if (syscall(SYS_ioctl, fd, PERF_GET_ID, &id) == 0 && id == thread->perf_id)
        close(fd);
}

int64_t perf_next_period(struct thread *thread) {
    int64_t ended = thread->perf_period;
    if (ended && thread_random(thread, SAMPLES_PER_PERIOD_CHANGE) != 0)
        return ended;
    int64_t spread = config.period / 8;
    int64_t next = config.period - spread + thread_random(thread, 2 * spread + 1);
    if (syscall(SYS_ioctl, thread->perf_fd, PERF_SET_PERIOD, &next) == 0)
        thread->perf_period = next;
    return ended ? ended : config.period;
}

static uint64_t ring_word(const struct thread *thread, uint64_t position) {
    return *(const uint64_t *)((const char *)thread->perf_ring + page_size + position % RING_BYTES);
}

/* A sample is a header word, a count, and that many addresses and context marks. */
static int read_chain(const struct thread *thread, uint64_t start, uint64_t end,
                      struct frame *out) {
    int found = 0;
    for (uint64_t at = start + 16; at < end && found < MAX_KERNEL_FRAMES; at += 8) {
        uint64_t address = ring_word(thread, at);
        if (address >= PERF_FIRST_CONTEXT_MARK)
            continue;
        out[found] = (struct frame){address - (found > 0), 0, frame_tag(KIND_KERNEL, ROLE_LEAF, 0)};
        found++;
    }
    return found;
}

int perf_next_chain(struct thread *thread, struct frame out[MAX_KERNEL_FRAMES]) {
    struct perf_ring_header *ring = thread->perf_ring;
    uint64_t head = __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE);
    for (int i = 0; i < MAX_SKIPPED_RECORDS && ring->tail < head; i++) {
        uint64_t header = ring_word(thread, ring->tail), end = ring->tail + (header >> 48);
        bool is_sample = (uint32_t)header == PERF_SAMPLE_RECORD;
        int found = is_sample ? read_chain(thread, ring->tail, end, out) : -1;
        __atomic_store_n(&ring->tail, end, __ATOMIC_RELEASE);
        if (is_sample)
            return found;
    }
    return -1;
}

void perf_drop_chains(struct thread *thread) {
    struct perf_ring_header *ring = thread->perf_ring;
    __atomic_store_n(&ring->tail, __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE), __ATOMIC_RELEASE);
}
