#include "fork.h"

#include "base/signals.h"
#include "cpython/with_gil.h"
#include "cpython/guest.h"
#include "cpython/pystate.h"
#include "heap/heap.h"
#include "modules/modules.h"
#include "sampling/handler.h"
#include "sampling/own_threads.h"
#include "sampling/threads.h"
#include "store/subscribers.h"
#include "store/watcher.h"

#define EXPORTER_PATIENCE (100 * MILLISECOND) /* it may be waiting for a disk or a server */
#define WATCHER_PATIENCE (2 * SECOND) /* it may wait for the loader, whose holder wants the GIL */

/* Guarded by `own_threads_lock`. */
static struct {
    bool holds_gate, holds_work, holds_patching, revive;
    sigset_t signals;
} forking;

static bool unclean, is_new_child;

static bool lock_within(pthread_mutex_t *lock, int64_t ns) {
    struct timespec deadline = to_timespec(clock_ns(CLOCK_REALTIME) + ns);
    return pthread_mutex_timedlock(lock, &deadline) == 0;
}

/* A child that skips Python's fork hooks keeps the GIL as it was. It would hang if the exporter
 * held the GIL then, or had asked for it. */
static bool close_gate(void) {
    if (pthread_mutex_trylock(&exporter_gate) == 0)
        return true;
    uintptr_t released = pystate_release_gil();
    bool closed = lock_within(&exporter_gate, EXPORTER_PATIENCE);
    pystate_restore_gil(released);
    return closed;
}

static void before_fork(void) {
    bool python_knows = own_threads_are_paused();
    bool holds_gate = !python_knows && close_gate();
    bool holds_work = lock_within(&work_lock, WATCHER_PATIENCE);
    bool holds_patching = heap_before_fork();
    pthread_mutex_lock(&threads_lock);
    pthread_mutex_lock(&own_threads_lock);
    forking.holds_patching = holds_patching;
    forking.holds_gate = holds_gate;
    forking.holds_work = holds_work;
    forking.revive = config.period && holds_gate && pystate_on_main_thread();
    /* Copying a large address space takes longer than a period, and each signal restarts it. */
    sigset_t ours = sampling_signals();
    pthread_sigmask(SIG_BLOCK, &ours, &forking.signals);
}

static void after_fork(void) {
    sigset_t signals = forking.signals;
    if (forking.holds_patching)
        heap_after_fork();
    if (forking.holds_gate)
        pthread_mutex_unlock(&exporter_gate);
    if (forking.holds_work)
        pthread_mutex_unlock(&work_lock);
    pthread_mutex_unlock(&threads_lock);
    pthread_mutex_unlock(&own_threads_lock);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
}

/* As little as possible: most children are about to exec. sp_prepare does the rest. */
static void after_fork_in_child(void) {
    handler_after_fork();
    threads_after_fork();
    pystate_after_fork();
    own_threads_after_fork();
    memory_after_fork();
    heap_after_fork_in_child(forking.holds_patching);
    post_allow(false);
    guest_after_fork();
    config.period = 0;
    is_new_child = true;
    unclean |= !forking.holds_work;
    if (forking.holds_work) {
        modules_after_fork();
        subscribers_after_fork();
    } else {
        pthread_mutex_init(&work_lock, NULL);
    }
    if (!forking.holds_gate)
        pthread_mutex_init(&exporter_gate, NULL);
    if (forking.revive)
        pystate_call_soon(own_threads_call_for_attention);
    after_fork();
}

bool fork_install_handlers(void) {
    return pthread_atfork(before_fork, after_fork, after_fork_in_child) == 0;
}

bool fork_is_new_child(void) {
    return __atomic_exchange_n(&is_new_child, false, __ATOMIC_RELAXED);
}

bool fork_was_unclean(void) {
    return unclean;
}
