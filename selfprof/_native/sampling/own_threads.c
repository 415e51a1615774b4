#include "sampling/own_threads.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/signals.h"
#include "cpython/pystate.h"
#include "sampling/thread.h"

enum {
    MAX_OWN_THREADS = 16, /* four, and those of earlier turns that have yet to end */
    STACK_BYTES = 4 << 20,
    FUTEX_WAIT_SHARED = 0,
    FUTEX_WAKE_SHARED = 1,
    FUTEX_WAIT_PRIVATE = 128,
    FUTEX_WAKE_PRIVATE = 129,
};

#define NEVER INT64_MAX
#define PATIENCE (2 * SECOND) /* the exporter may be waiting for a lock that its joiner holds */

struct own_thread {
    pid_t tid; /* 0 for a free slot */
    uint32_t turn;
    struct job job;
    pthread_t handle;
};

pthread_mutex_t own_threads_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t exporter_gate = PTHREAD_MUTEX_INITIALIZER;

static struct own_thread slots[MAX_OWN_THREADS];
static uint32_t turn;
static uintptr_t exporter; /* 0 unless our threads are wanted */
static uintptr_t attendant;
static struct job jobs[MAX_JOBS]; /* but for the exporter's */
static unsigned pauses;
static int64_t ended_cpu_ns;
static int64_t due_ns = NEVER; /* of the exporter */
static uint32_t bell;          /* which it waits on: it changes with `due_ns` and with `turn` */

bool own_threads_wait(uint32_t own_turn, int64_t ns) {
    struct timespec timeout = to_timespec(ns);
    if (ns > 0)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, own_turn, &timeout);
    return __atomic_load_n(&turn, __ATOMIC_ACQUIRE) == own_turn;
}

/* Only the sleeper clears this, so a wake-up that comes too soon is repeated by the next sample. */
static bool is_dozing;

bool own_threads_doze(uint32_t own_turn, int64_t ns) {
    __atomic_store_n(&is_dozing, true, __ATOMIC_SEQ_CST);
    bool goes_on = own_threads_wait(own_turn, ns);
    __atomic_store_n(&is_dozing, false, __ATOMIC_SEQ_CST);
    return goes_on;
}

void own_threads_rouse(void) {
    if (__atomic_load_n(&is_dozing, __ATOMIC_SEQ_CST))
        syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, MAX_OWN_THREADS);
}

static uint32_t look_wanted; /* the thread that looks at waits sleeps on it */

void own_threads_ask_for_look(void) {
    if (!__atomic_exchange_n(&look_wanted, 1, __ATOMIC_SEQ_CST))
        syscall(SYS_futex, &look_wanted, FUTEX_WAKE_PRIVATE, MAX_OWN_THREADS);
}

bool own_threads_wait_for_look(uint32_t own_turn, int64_t ns, bool *wanted) {
    struct timespec timeout = to_timespec(ns);
    if (ns > 0 && __atomic_load_n(&turn, __ATOMIC_SEQ_CST) == own_turn)
        syscall(SYS_futex, &look_wanted, FUTEX_WAIT_PRIVATE, 0, &timeout);
    if (__atomic_load_n(&turn, __ATOMIC_SEQ_CST) != own_turn)
        return false;
    *wanted = __atomic_exchange_n(&look_wanted, 0, __ATOMIC_SEQ_CST);
    return __atomic_load_n(&turn, __ATOMIC_SEQ_CST) == own_turn;
}

static void *shared_word; /* that a thread sleeps on, or NULL */

bool own_threads_wait_on_shared(uint32_t own_turn, void *word, uint32_t value, int64_t ns) {
    struct timespec timeout = to_timespec(ns);
    __atomic_store_n(&shared_word, word, __ATOMIC_SEQ_CST);
    bool failed = __atomic_load_n(&turn, __ATOMIC_SEQ_CST) == own_turn &&
                  syscall(SYS_futex, word, FUTEX_WAIT_SHARED, value, &timeout) < 0 &&
                  errno != EAGAIN && errno != ETIMEDOUT && errno != EINTR;
    __atomic_compare_exchange_n(&shared_word, &word, NULL, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    return own_threads_wait(own_turn, failed ? ns : 0);
}

/* The word is not ours to change, so a thread that is about to sleep can miss this wake-up.
 * Whoever waits for that thread to end therefore repeats it. */
static void wake_from_shared(void) {
    void *word = __atomic_load_n(&shared_word, __ATOMIC_SEQ_CST);
    if (word)
        syscall(SYS_futex, word, FUTEX_WAKE_SHARED, MAX_OWN_THREADS);
}

static void wake_watchers(void) {
    wake_from_shared();
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, MAX_OWN_THREADS);
    own_threads_ask_for_look();
}

static void ring_bell(void) {
    __atomic_fetch_add(&bell, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &bell, FUTEX_WAKE_PRIVATE, MAX_OWN_THREADS);
}

void sp_wake_exporter(int64_t delay_ns) {
    int64_t wanted = clock_ns(CLOCK_MONOTONIC) + delay_ns;
    int64_t due = __atomic_load_n(&due_ns, __ATOMIC_SEQ_CST);
    while (wanted < due)
        if (__atomic_compare_exchange_n(&due_ns, &due, wanted, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
            ring_bell();
            return;
        }
}

void own_threads_summon_exporter(void) {
    count(&counters.summons, 1);
    sp_wake_exporter(0);
}

static bool wait_until_due(uint32_t own_turn) {
    for (;;) {
        uint32_t heard = __atomic_load_n(&bell, __ATOMIC_SEQ_CST);
        if (__atomic_load_n(&turn, __ATOMIC_ACQUIRE) != own_turn)
            return false;
        int64_t due = __atomic_load_n(&due_ns, __ATOMIC_SEQ_CST);
        int64_t left = due - clock_ns(CLOCK_MONOTONIC);
        if (left <= 0) {
            __atomic_store_n(&due_ns, NEVER, __ATOMIC_SEQ_CST);
            return true;
        }
        struct timespec timeout = to_timespec(left);
        syscall(SYS_futex, &bell, FUTEX_WAIT_PRIVATE, heard, due == NEVER ? NULL : &timeout);
    }
}

bool sp_exporter_wait(uint32_t own_turn) {
    pthread_mutex_unlock(&exporter_gate);
    bool goes_on = wait_until_due(own_turn);
    pthread_mutex_lock(&exporter_gate);
    return goes_on;
}

bool sp_exporter_pause(uint32_t own_turn, int64_t ns) {
    pthread_mutex_unlock(&exporter_gate);
    bool goes_on = own_threads_wait(own_turn, ns);
    pthread_mutex_lock(&exporter_gate);
    return goes_on;
}

bool sp_poll(int descriptor, bool writing, int milliseconds) {
    return poll(&(struct pollfd){descriptor, writing ? POLLOUT : POLLIN, 0}, 1, milliseconds) != 0;
}

/* Between two calls it has no thread state, so the interpreter does not know of it. */
static void run_exporter(uint32_t own_turn) {
    uintptr_t callable = __atomic_load_n(&exporter, __ATOMIC_RELAXED);
    while (callable && wait_until_due(own_turn)) {
        pthread_mutex_lock(&exporter_gate);
        pystate_call(callable, own_turn, true);
        pthread_mutex_unlock(&exporter_gate);
    }
}

static void *run_own_thread(void *argument) {
    struct own_thread *self = argument;
    pthread_setname_np(pthread_self(), self->job.name);
    self->job.run(self->turn);
    pthread_mutex_lock(&own_threads_lock);
    ended_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID);
    self->tid = 0;
    pthread_mutex_unlock(&own_threads_lock);
    return NULL;
}

static bool launch(struct job job) {
    for (size_t i = 0; i < MAX_OWN_THREADS; i++)
        if (slots[i].tid && slots[i].turn == turn && slots[i].job.run == job.run)
            return true;
    struct own_thread *slot = slots;
    while (slot->tid)
        if (++slot == slots + MAX_OWN_THREADS)
            return false;
    *slot = (struct own_thread){.turn = turn, .job = job};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t all, previous; /* the thread inherits the mask: the host's signals must not reach it */
    fill_with_asynchronous_signals(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    bool started = pthread_create(&slot->handle, &attributes, run_own_thread, slot) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    clockid_t clock; /* it cannot end while we hold the lock, and its clock is made from its tid */
    if (started && pthread_getcpuclockid(slot->handle, &clock) == 0)
        slot->tid = ~(clock >> 3);
    return started;
}

static void end_turn(void) {
    __atomic_store_n(&turn, turn + 1, __ATOMIC_SEQ_CST);
    wake_watchers();
    ring_bell();
}

static bool launch_if_wanted(void) {
    if (!exporter || pauses)
        return true;
    bool started = true;
    for (size_t i = 0; i < MAX_JOBS; i++)
        started &= !jobs[i].run || launch(jobs[i]);
    started &= launch((struct job){"selfprof", run_exporter});
    counters.own_threads_missing = !started;
    return started;
}

/* Unlocks, then waits until the kernel has forgotten them: Python counts threads at a fork. */
static void end_turn_and_wait(void) {
    pid_t tids[MAX_OWN_THREADS], self = (pid_t)syscall(SYS_gettid);
    for (size_t i = 0; i < MAX_OWN_THREADS; i++)
        tids[i] = slots[i].turn == turn && slots[i].tid != self ? slots[i].tid : 0;
    end_turn();
    pthread_mutex_unlock(&own_threads_lock);
    int64_t began = clock_ns(CLOCK_MONOTONIC), waited = 0;
    for (size_t i = 0; i < MAX_OWN_THREADS; i++) {
        while (tids[i] && waited < PATIENCE && clock_ns(thread_clock(tids[i], CLOCK_EXACT)) >= 0) {
            usleep(waited < MILLISECOND ? 20 : 500);
            wake_from_shared();
            waited = clock_ns(CLOCK_MONOTONIC) - began;
        }
    }
}

bool own_threads_start(const struct job wanted[MAX_JOBS], uintptr_t callable) {
    pthread_mutex_lock(&own_threads_lock);
    if (!exporter)
        end_turn();
    for (size_t i = 0; i < MAX_JOBS; i++)
        if (!jobs[i].run || !exporter)
            jobs[i] = wanted[i];
    exporter = callable;
    wake_watchers();
    bool started = launch_if_wanted();
    pthread_mutex_unlock(&own_threads_lock);
    return started;
}

void sp_own_threads_stop(void) {
    pthread_mutex_lock(&own_threads_lock);
    exporter = 0;
    __atomic_store_n(&due_ns, NEVER, __ATOMIC_SEQ_CST);
    end_turn_and_wait();
}

void own_threads_abandon(void) {
    pthread_mutex_lock(&own_threads_lock);
    exporter = 0;
    end_turn();
    pthread_mutex_unlock(&own_threads_lock);
}

void sp_own_threads_pause(void) {
    pthread_mutex_lock(&own_threads_lock);
    pauses++;
    end_turn_and_wait();
}

bool own_threads_are_paused(void) {
    return __atomic_load_n(&pauses, __ATOMIC_RELAXED) > 0;
}

void sp_call_for_attention(uintptr_t callable) {
    attendant = callable;
}

int own_threads_call_for_attention(void *unused) {
    (void)unused;
    if (attendant)
        pystate_call(attendant, 0, false);
    return 0;
}

static int resume(void *unused) {
    (void)unused;
    pthread_mutex_lock(&own_threads_lock);
    bool failed = pauses && --pauses == 0 && !launch_if_wanted();
    pthread_mutex_unlock(&own_threads_lock);
    return failed ? own_threads_call_for_attention(NULL) : 0;
}

/* Some releases count the threads after the parent's fork hooks have run, to warn of them. So wait
 * until the main thread runs bytecode. A fork from any other thread earns the warning anyway. */
void sp_own_threads_resume(void) {
    if (!pystate_on_main_thread() || !pystate_call_soon(resume))
        resume(NULL);
}

int64_t own_threads_cpu_ns(void) {
    pthread_mutex_lock(&own_threads_lock);
    int64_t total = ended_cpu_ns;
    for (size_t i = 0; i < MAX_OWN_THREADS; i++) {
        int64_t used = slots[i].tid ? clock_ns(thread_clock(slots[i].tid, CLOCK_EXACT)) : 0;
        total += used > 0 ? used : 0;
    }
    pthread_mutex_unlock(&own_threads_lock);
    return total;
}

static size_t count_own(pid_t only) {
    size_t found = 0;
    pthread_mutex_lock(&own_threads_lock);
    for (size_t i = 0; i < MAX_OWN_THREADS; i++)
        found += slots[i].tid && (!only || slots[i].tid == only);
    pthread_mutex_unlock(&own_threads_lock);
    return found;
}

bool own_threads_include(pid_t tid) {
    return count_own(tid) > 0;
}

size_t own_threads_count(void) {
    return count_own(0);
}

void own_threads_after_fork(void) {
    for (size_t i = 0; i < MAX_OWN_THREADS; i++)
        slots[i].tid = 0;
    turn++;
    shared_word = NULL;
    exporter = 0;
    due_ns = NEVER;
    pauses = 0;
    is_dozing = false;
    ended_cpu_ns = 0;
}
