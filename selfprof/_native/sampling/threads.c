#include "sampling/threads.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/procfs.h"
#include "base/signals.h"
#include "cpython/pystate.h"
#include "sampling/clock.h"
#include "sampling/own_threads.h"
#include "sampling/perf.h"

#define TASKS "/proc/self/task"

enum {
    MAX_MAIN_STACK = 8 << 20
};

pthread_mutex_t threads_lock = PTHREAD_MUTEX_INITIALIZER;

/* Apart from the rest, so that the handler's search is short. */
static pid_t tids[MAX_THREADS];
static pthread_t handles[MAX_THREADS]; /* of the threads that entered themselves; else 0 */

static struct thread table[MAX_THREADS];
static size_t end, live;
static uint64_t endings;
static struct ending last_endings[MAX_THREADS];
static bool armed;
static pid_t owner; /* the process that the table describes */

struct thread *threads_find(pid_t tid) {
    for (size_t slot = 0, limit = threads_end(); slot < limit; slot++)
        if (__atomic_load_n(&tids[slot], __ATOMIC_ACQUIRE) == tid)
            return &table[slot];
    return NULL;
}

struct thread *threads_current(void) {
    pthread_t self = pthread_self(); /* unlike the tid, it takes no system call */
    for (size_t slot = 0, limit = threads_end(); slot < limit; slot++)
        if (__atomic_load_n(&handles[slot], __ATOMIC_ACQUIRE) == self)
            return &table[slot];
    return threads_find((pid_t)syscall(SYS_gettid));
}

size_t threads_end(void) {
    return __atomic_load_n(&end, __ATOMIC_ACQUIRE);
}

struct thread *threads_at(size_t slot) {
    return __atomic_load_n(&tids[slot], __ATOMIC_ACQUIRE) ? &table[slot] : NULL;
}

uint64_t threads_endings(void) {
    return __atomic_load_n(&endings, __ATOMIC_RELAXED);
}

const struct ending *threads_ending(uint64_t number) {
    return &last_endings[number % MAX_THREADS];
}

static void note_python_state(uintptr_t state, pid_t tid) {
    struct thread *thread = threads_find(tid);
    if (thread)
        thread->python_state = state;
}

void threads_find_python_states(void) {
    pystate_each(note_python_state);
}

static size_t threads_slot(const struct thread *thread) {
    return (size_t)(thread - table);
}

static struct thread *enter(pid_t tid, bool blocks_signals) {
    static uint64_t serial;
    struct thread *thread = threads_find(tid);
    if (thread)
        return thread;
    thread = threads_find(0);
    if (!thread && end == MAX_THREADS)
        return NULL;
    size_t slot = thread ? threads_slot(thread) : end;
    table[slot] = (struct thread){
        .tid = tid,
        .serial = ++serial,
        .entered_ns = clock_ns(CLOCK_MONOTONIC),
        .entered_cpu_ns = clock_ns(thread_clock(tid, CLOCK_EXACT)),
        .timer = -1,
        .perf_fd = -1,
        .random = hash_mix((uint64_t)clock_ns(CLOCK_MONOTONIC), (uint64_t)tid),
    };
    __atomic_store_n(&tids[slot], tid, __ATOMIC_RELEASE);
    if (slot == end)
        __atomic_store_n(&end, end + 1, __ATOMIC_RELEASE);
    live++;
    owner = getpid();
    table[slot].blocks_signals = blocks_signals;
    if (armed)
        clock_arm(&table[slot]);
    return &table[slot];
}

static void retire(struct thread *thread) {
    if (config.wall)
        last_endings[endings % MAX_THREADS] = (struct ending){
            .slot = threads_slot(thread),
            .serial = thread->serial,
            .tid = thread->tid,
            .entered_ns = thread->entered_ns,
            .entered_cpu_ns = thread->entered_cpu_ns,
            .time_ns = clock_ns(CLOCK_MONOTONIC),
            .cpu_ns = clock_ns(thread_clock(thread->tid, CLOCK_EXACT)),
        };
    __atomic_store_n(&handles[threads_slot(thread)], 0, __ATOMIC_SEQ_CST);
    __atomic_store_n(&tids[threads_slot(thread)], 0, __ATOMIC_SEQ_CST);
    clock_disarm(thread);
    live--;
    count(&endings, 1);
}

static void leave(void *unused) {
    (void)unused;
    if (getpid() != owner)
        return; /* a child that was made without the fork handlers */
    pthread_mutex_lock(&threads_lock);
    struct thread *thread = threads_find((pid_t)syscall(SYS_gettid));
    if (thread)
        retire(thread);
    pthread_mutex_unlock(&threads_lock);
}

/* For the main thread, pthread_getattr_np would read all of /proc/self/maps. */
static void find_own_stack(pid_t tid, uintptr_t *low, uintptr_t *high) {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0), top = getauxval(AT_RANDOM);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_STACK, &limit);
    size_t size = limit.rlim_cur < MAX_MAIN_STACK ? limit.rlim_cur : MAX_MAIN_STACK;
    pthread_attr_t attributes;
    void *base;
    if (tid == getpid() && top - here < size) {
        *low = top - size;
        *high = top;
    } else if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        if (pthread_attr_getstack(&attributes, &base, &size) == 0) {
            *low = (uintptr_t)base;
            *high = *low + size;
        }
        pthread_attr_destroy(&attributes);
    }
}

static bool has_our_signals(const sigset_t *mask) {
    return config.period && (sigismember(mask, config.signal) == 1 ||
                             (config.perf_signal && sigismember(mask, config.perf_signal) == 1));
}

static bool own_mask_blocks_signals(void) {
    sigset_t mask;
    return pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && has_our_signals(&mask);
}

/* For the calling thread, whose handler must not run meanwhile. */
static void follow_mask(struct thread *thread) {
    if (thread->blocks_signals == own_mask_blocks_signals())
        return;
    sigset_t ours = sampling_signals(), mask;
    pthread_sigmask(SIG_BLOCK, &ours, &mask);
    thread->blocks_signals = !thread->blocks_signals;
    clock_disarm(thread);
    discard_pending_signals();
    clock_arm(thread);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

void sp_thread_follow_mask(void) {
    pthread_mutex_lock(&threads_lock);
    struct thread *thread = armed ? threads_find((pid_t)syscall(SYS_gettid)) : NULL;
    if (thread)
        follow_mask(thread);
    pthread_mutex_unlock(&threads_lock);
}

static bool is_blocking(pid_t tid) {
    sigset_t mask;
    return procfs_blocked_signals(tid, &mask) && has_our_signals(&mask);
}

/* A thread that is starting another, or a subprocess, blocks everything for a moment. */
static void note_mask(uintptr_t state, pid_t tid) {
    (void)state;
    struct thread *thread = threads_find(tid);
    if (thread && tid != syscall(SYS_gettid))
        thread->blocks_signals = is_blocking(tid) && usleep(1000) == 0 && is_blocking(tid);
}

void threads_note_masks(void) {
    pthread_mutex_lock(&threads_lock);
    pystate_each(note_mask);
    struct thread *self = threads_find((pid_t)syscall(SYS_gettid));
    if (self)
        self->blocks_signals = own_mask_blocks_signals();
    pthread_mutex_unlock(&threads_lock);
}

void sp_thread_begin(bool unblock) {
    static pthread_key_t exit_key;
    static bool has_key;
    pid_t tid = (pid_t)syscall(SYS_gettid);
    if (own_threads_include(tid))
        return;
    uintptr_t low = 0, high = 0;
    find_own_stack(tid, &low, &high);
    pthread_mutex_lock(&threads_lock);
    has_key = has_key || pthread_key_create(&exit_key, leave) == 0;
    if (unblock && armed) {
        sigset_t ours = sampling_signals();
        pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
    }
    struct thread *thread = enter(tid, own_mask_blocks_signals());
    if (thread && has_key && pthread_setspecific(exit_key, thread) == 0) {
        thread->python_state = pystate_current();
        thread->stack_low = low;
        __atomic_store_n(&thread->stack_high, high, __ATOMIC_RELEASE);
        __atomic_store_n(&handles[threads_slot(thread)], pthread_self(), __ATOMIC_RELEASE);
    }
    if (thread && armed)
        follow_mask(thread);
    pthread_mutex_unlock(&threads_lock);
}

static bool is_alive(pid_t tid) {
    return clock_ns(thread_clock(tid, CLOCK_EXACT)) >= 0;
}

static void enter_found(uintptr_t state, pid_t tid) {
    (void)state;
    if (tid <= 0 || threads_find(tid) || own_threads_include(tid))
        return;
    pthread_mutex_lock(&threads_lock);
    if (is_alive(tid))
        enter(tid, false);
    pthread_mutex_unlock(&threads_lock);
}

static bool count_is_as_expected(bool *has_count) {
    struct stat tasks; /* a directory has two links, and one for each subdirectory */
    *has_count = stat(TASKS, &tasks) == 0;
    return !*has_count ||
           tasks.st_nlink - 2 == __atomic_load_n(&live, __ATOMIC_RELAXED) + own_threads_count();
}

bool threads_scan(bool thorough) {
    bool has_count, changed = !count_is_as_expected(&has_count);
    if (!thorough && !changed)
        return false;
    pthread_mutex_lock(&threads_lock);
    for (size_t slot = 0; slot < end; slot++)
        if (tids[slot] && !is_alive(tids[slot]))
            retire(&table[slot]);
    pthread_mutex_unlock(&threads_lock);

    /* Opening anything could take a descriptor that the host knows to be free. */
    if (has_count && count_is_as_expected(&has_count))
        return changed;
    DIR *tasks = opendir(TASKS);
    if (!tasks) {
        pystate_each(enter_found);
        return changed;
    }
    for (const struct dirent *entry; (entry = readdir(tasks));)
        enter_found(0, (pid_t)atoi(entry->d_name));
    closedir(tasks);
    return changed;
}

static void set_armed(bool value, void (*change)(struct thread *)) {
    pthread_mutex_lock(&threads_lock);
    armed = value;
    for (size_t slot = 0; slot < end; slot++)
        if (tids[slot])
            change(&table[slot]);
    pthread_mutex_unlock(&threads_lock);
}

void threads_arm(void) {
    set_armed(true, clock_arm);
}

void threads_disarm(void) {
    set_armed(false, clock_disarm);
}

void threads_after_fork(void) {
    for (size_t slot = 0; slot < end; slot++) {
        if (tids[slot]) {
            table[slot].perf_ring = NULL; /* a child does not inherit the mapping */
            perf_close(&table[slot]);
        }
        tids[slot] = 0;
        handles[slot] = 0;
    }
    end = live = 0;
    armed = false;
}
