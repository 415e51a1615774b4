/* The life cycle: prepare, start and stop.
 * Nothing that the handler uses is ever freed, so a late signal always finds it. */
#include <string.h>

#include "base/ring.h"
#include "base/signals.h"
#include "cpython/with_gil.h"
#include "cpython/pystate.h"
#include "fork.h"
#include "heap/heap.h"
#include "modules/modules.h"
#include "sampling/handler.h"
#include "sampling/kernel.h"
#include "sampling/own_threads.h"
#include "sampling/threads.h"
#include "sampling/wall.h"
#include "store/answering.h"
#include "store/codes.h"
#include "store/drain.h"
#include "store/pools.h"
#include "store/subscribers.h"
#include "store/thread_names.h"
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
    heap_abandon();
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
        broken = "this process was forked while the dynamic loader or the disk was stuck";
    if (broken)
        return broken;
    if (!memory_init())
        return "this sandbox allows no checked reads of memory";
    const char *problem = pystate_prepare();
    if (problem || (problem = prepare_once()))
        return problem;
    pthread_mutex_lock(&work_lock);
    if (fork_is_new_child()) { /* all of this is the parent's, and a record may be half written */
        ring_clear(&sample_ring);
        subscribers_remove_all();
    }
    drain_ring();
    pools_clear();
    codes_clear();
    answering_forget();
    thread_names_clear();
    memset(&counters, 0, sizeof counters);
    post_allow(true);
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
        threads_note_masks();
        if (config.wall)
            wall_begin();
        meters_begin_counting();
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
    drain_ring();
    drain_pools(true);
    if (config.period)
        meters_count();
    discard_pending_signals();
    config.period = broken ? config.period : 0;
    config.wall = config.pools = false;
    pthread_mutex_unlock(&work_lock);
}

const char *sp_own_threads_start(uintptr_t exporter) {
    struct job jobs[MAX_JOBS] = {
        {"selfprof-watch", watcher_run},
        {"selfprof-waits", config.wall || config.pools ? watcher_look_at_waits : NULL},
        {"selfprof-dump", answering_is_wanted() ? answering_run : NULL},
    };
    if (jobs[1].run || jobs[2].run)
        kernel_try_leaving_descriptors();
    return own_threads_start(jobs, exporter) ? NULL : "a thread could not be started";
}

struct sp_counters *sp_counters(void) {
    return &counters;
}
