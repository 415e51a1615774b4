/* The life cycle: prepare, start, take and stop.
 * Nothing that the handler uses is ever freed, so a late signal always finds it. */
#include <string.h>

#include "base/ring.h"
#include "cpython/pystate.h"
#include "fork.h"
#include "modules/modules.h"
#include "sampling/handler.h"
#include "sampling/own_threads.h"
#include "sampling/threads.h"
#include "sampling/wall.h"
#include "store/aggregate.h"
#include "store/watcher.h"
#include "unwind/unwind.h"

enum {
    RING_BYTES = 2 << 20
};

_Static_assert(sizeof counters.unwind_stops == UNWIND_STOPS * sizeof(uint64_t), "one for each");

struct sp_counters counters;
struct sp_config config; /* its period is 0 while stopped */
struct ring sample_ring;

static const char *broken; /* why this process can sample no more */

/* For hosts that finalize Python without running its exit functions. */
static void after_python(void) {
    own_threads_abandon();
    if (handler_disable())
        threads_disarm();
}

static const char *prepare_once(void) {
    if (sample_ring.data)
        return NULL;
    char *data = handler_prepare() ? allocate_pages(RING_BYTES) : NULL;
    if (!data || !fork_install_handlers())
        return "there is not enough memory";
    sample_ring.capacity = RING_BYTES;
    sample_ring.data = data;
    pystate_at_exit(after_python);
    return NULL;
}

const char *sp_prepare(void) {
    if (fork_was_unclean())
        broken = "this process was forked while the dynamic loader was stuck";
    if (broken)
        return broken;
    if (!memory_init())
        return "this sandbox allows no checked reads of memory";
    const char *problem = pystate_prepare();
    if (problem || (problem = prepare_once()))
        return problem;
    pthread_mutex_lock(&work_lock);
    digest_reset();
    memset(&counters, 0, sizeof counters);
    pthread_mutex_unlock(&work_lock);
    return NULL;
}

void sp_start(const struct sp_config *wanted) {
    sp_thread_begin(false);
    pthread_mutex_lock(&work_lock);
    if (!broken) {
        config = *wanted;
        counters.signal_taken = 0;
        modules_refresh();
        threads_scan(true);
        if (config.wall)
            wall_begin();
        handler_enable();
        threads_arm();
    }
    pthread_mutex_unlock(&work_lock);
}

void sp_stop(void) {
    pthread_mutex_lock(&work_lock);
    if (handler_disable())
        threads_disarm();
    else /* its perf ring must stay mapped, and its record may yet be written */
        broken = "a thread is stuck inside the signal handler";
    if (config.period && config.wall)
        wall_report(true);
    config.period = broken ? config.period : 0;
    config.wall = false;
    pthread_mutex_unlock(&work_lock);
}

const struct sp_batch *sp_take(bool settle) {
    pthread_mutex_lock(&work_lock);
    modules_refresh();
    digest_ring();
    if (config.period && config.wall)
        wall_report(settle);
    const struct sp_batch *batch = digest_take();
    pthread_mutex_unlock(&work_lock);
    return batch;
}

void sp_end_epoch(void) {
    pthread_mutex_lock(&work_lock);
    digest_end_epoch();
    pthread_mutex_unlock(&work_lock);
}

uint32_t sp_reserve_frames(uint32_t amount) {
    pthread_mutex_lock(&work_lock);
    uint32_t first = digest_reserve_frames(amount);
    pthread_mutex_unlock(&work_lock);
    return first;
}

const char *sp_own_threads_start(uintptr_t collector) {
    return own_threads_start(watcher_run, collector);
}

struct sp_counters *sp_counters(void) {
    return &counters;
}
