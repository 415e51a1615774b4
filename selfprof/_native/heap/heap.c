#include "heap/heap.h"

#include "heap/allocations.h"
#include "heap/duty.h"
#include "heap/native_hooks.h"
#include "heap/python_hooks.h"
#include "modules/modules.h"
#include "store/drain.h"
#include "store/footprint.h"
#include "store/live.h"
#include "store/watcher.h"

#define LOAD_PATIENCE (20 * MILLISECOND) /* a thread of the program is waiting */

static bool hooked;

/* A library's first allocations are often its largest, and come before the watcher's next round. */
static void note_new_library(void) {
    struct timespec deadline = to_timespec(clock_ns(CLOCK_REALTIME) + LOAD_PATIENCE);
    if (pthread_mutex_timedlock(&work_lock, &deadline) == 0) {
        modules_refresh();
        pthread_mutex_unlock(&work_lock);
    }
}

const char *sp_heap_start(int64_t full_duty_ns) {
    if (!allocations_prepare())
        return "there is not enough memory";
    const char *problem = patching_prepare(native_hooks, native_hook_count);
    if (problem)
        return problem;
    __atomic_store_n(&hooked, true, __ATOMIC_SEQ_CST);
    counters.heap_python_unhooked = counters.heap_unhooked_libraries = 0;
    patching_begin(note_new_library);
    python_hooks_begin();
    pthread_mutex_lock(&work_lock);
    footprint_note_start();
    pthread_mutex_unlock(&work_lock);
    allocations_enable();
    duty_begin(full_duty_ns);
    return NULL;
}

void sp_heap_stop(void) {
    if (!hooked)
        return;
    duty_end();
    allocations_disable();
    python_hooks_end();
    patching_end();
    pthread_mutex_lock(&work_lock);
    drain_ring();
    live_clear();
    pthread_mutex_unlock(&work_lock);
    __atomic_store_n(&hooked, false, __ATOMIC_SEQ_CST);
}

void heap_abandon(void) {
    if (!hooked)
        return;
    duty_end();
    allocations_disable();
}

bool heap_before_fork(void) {
    return patching_lock_for_fork();
}

void heap_after_fork(void) {
    patching_unlock_after_fork();
}

void heap_after_fork_in_child(bool holds_patching) {
    patching_after_fork(holds_patching);
    if (!hooked)
        return;
    duty_end();
    allocations_after_fork();
    python_hooks_after_fork();
}
