#include "store/watcher.h"

#include "base/memory.h"
#include "base/ring.h"
#include "heap/patching.h"
#include "modules/modules.h"
#include "sampling/handler.h"
#include "sampling/kernel.h"
#include "sampling/own_threads.h"
#include "sampling/threads.h"
#include "sampling/wall.h"
#include "store/drain.h"
#include "store/requests.h"
#include "store/subscribers.h"
#include "store/thread_names.h"

/* Between rounds. A wake-up costs more than a round's work, so there are few while the ring has
 * room and no native thread or library has lately come or gone. */
#define FLOODED_PAUSE (5 * MILLISECOND)
#define BUSY_PAUSE (25 * MILLISECOND)
#define CALM_PAUSE (100 * MILLISECOND)
#define SETTLED_PAUSE (200 * MILLISECOND)
#define IDLE_PAUSE SECOND /* the next sample cuts it short */
#define CALM_AFTER SECOND
#define SETTLED_AFTER (5 * SECOND)
#define IDLE_AFTER (2 * SECOND)            /* without a record in the ring */
#define LONGEST_ROUSING (20 * MILLISECOND) /* with a longer period, a sample may come too late */

#define WRITE_EVERY (150 * MILLISECOND) /* with a pause after it, a kill loses under 250 ms */
#define CHORES_EVERY SECOND

/* How long a request may lack labels before Python is asked. A table of totals can wait longer than
 * a stream, whose process may be killed at any moment. */
#define STREAM_PATIENCE (500 * MILLISECOND)
#define TOTALS_PATIENCE (30 * SECOND)

pthread_mutex_t work_lock = PTHREAD_MUTEX_INITIALIZER;

/* Our signals would go to the new owner's handler, or kill the process. */
static void stop_if_signal_was_taken(void) {
    if (counters.signal_taken ||
        (handler_owns(config.signal) && (!config.perf_signal || handler_owns(config.perf_signal))))
        return;
    counters.signal_taken = 1;
    if (handler_disable())
        threads_disarm();
}

static bool has_new_trouble(void) {
    static bool told_taken, told_unarmed;
    bool taken = counters.signal_taken, unarmed = counters.threads_unarmed;
    bool is_new = taken > told_taken || unarmed > told_unarmed;
    told_taken = taken;
    told_unarmed = unarmed;
    return is_new;
}

static void do_chores(int64_t now) {
    thread_names_expire();
    requests_expire(now);
    int64_t patience = subscribers_include_stream() ? STREAM_PATIENCE : TOTALS_PATIENCE;
    bool lacks_labels = requests_overdue(now, patience);
    if (subscribers_want_names() || lacks_labels)
        own_threads_summon_exporter();
}

static void pass_rows_on(int64_t now, bool with_chores) {
    static int64_t next_write;
    bool writes = now >= next_write && subscribers_include_stream();
    if (config.wall && (writes || with_chores))
        wall_report(false);
    subscribers_add_up();
    if (writes) {
        next_write = now + WRITE_EVERY;
        subscribers_write(now, false);
    }
    if (with_chores)
        do_chores(now);
    subscribers_sweep();
}

static int64_t calm_from, settled_from, idle_from;

static int64_t pause_after(size_t drained_bytes, int64_t now) {
    if (drained_bytes > sample_ring.capacity / 16)
        return FLOODED_PAUSE;
    if (drained_bytes > sample_ring.capacity / 64 || config.period < MILLISECOND || now < calm_from)
        return BUSY_PAUSE;
    if (now < settled_from)
        return CALM_PAUSE;
    bool may_doze = config.event == SP_CPU && config.period <= LONGEST_ROUSING && !config.wall;
    return now >= idle_from && may_doze ? IDLE_PAUSE : SETTLED_PAUSE;
}

/* Returns how long to pause. */
static int64_t do_round(int64_t now, bool with_chores) {
    static unsigned long long library_changes;
    static uint64_t drained; /* by anyone: a flush empties the ring too */
    stop_if_signal_was_taken();
    unsigned long long before = library_changes;
    library_changes = modules_refresh();
    patching_refresh();
    if (threads_scan(with_chores) || library_changes != before) {
        calm_from = now + CALM_AFTER;
        settled_from = now + SETTLED_AFTER;
    }
    size_t bytes = drain_ring();
    if (drained != sample_ring.tail)
        idle_from = now + IDLE_AFTER;
    drained = sample_ring.tail;
    drain_pools(false);
    pass_rows_on(now, with_chores);
    if (has_new_trouble())
        own_threads_summon_exporter();
    return pause_after(bytes, now);
}

void watcher_run(uint32_t turn) {
    /* A program that forks all the time has only short turns, so each does what is overdue. */
    static int64_t next_round, next_chores, period, step;
    settled_from = clock_ns(CLOCK_MONOTONIC) + SETTLED_AFTER;
    for (bool goes_on = true; goes_on;) {
        pthread_mutex_lock(&work_lock);
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        if (config.period && (now >= next_round || config.period != period || step == IDLE_PAUSE)) {
            period = config.period;
            step = do_round(now, now >= next_chores);
            next_round = now + step;
            if (now >= next_chores)
                next_chores = now + CHORES_EVERY;
        }
        bool is_idle = config.period && step == IDLE_PAUSE;
        int64_t pause = config.period ? next_round - now : BUSY_PAUSE;
        pthread_mutex_unlock(&work_lock);
        goes_on = is_idle ? own_threads_doze(turn, pause) : own_threads_wait(turn, pause);
    }
}

void watcher_look_at_waits(uint32_t turn) {
    memory_keep_descriptor(kernel_leave_descriptors());
    int64_t next_look = clock_ns(CLOCK_MONOTONIC) + FLOODED_PAUSE, next_for_callers = 0;
    bool is_asked, seeks_callers = false;
    for (int64_t pause = FLOODED_PAUSE; own_threads_wait_for_look(turn, pause, &is_asked);) {
        pthread_mutex_lock(&work_lock);
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        bool times_waits = config.period && config.wall;
        seeks_callers = (seeks_callers || is_asked) && config.period && config.pools;
        if (seeks_callers && now >= next_for_callers) {
            next_for_callers = now + wall_look_for_callers();
            seeks_callers = false;
        }
        if (times_waits && (now >= next_look || wall_was_roused()))
            next_look = now + wall_look();
        pause = times_waits ? next_look - now : config.period ? SECOND : BUSY_PAUSE;
        if (seeks_callers && next_for_callers - now < pause)
            pause = next_for_callers - now;
        pthread_mutex_unlock(&work_lock);
    }
    memory_keep_descriptor(false);
}
