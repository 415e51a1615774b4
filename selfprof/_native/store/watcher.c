#include "store/watcher.h"

#include "base/ring.h"
#include "modules/modules.h"
#include "sampling/handler.h"
#include "sampling/own_threads.h"
#include "sampling/threads.h"
#include "sampling/wall.h"
#include "store/aggregate.h"

/* Between rounds. A wake-up costs more than a round's work, so there are few while the ring has
 * room and no native thread or library has lately come or gone. */
#define FLOODED_PAUSE (5 * MILLISECOND)
#define BUSY_PAUSE (25 * MILLISECOND)
#define CALM_PAUSE (100 * MILLISECOND)
#define IDLE_PAUSE (200 * MILLISECOND)
#define CALM_AFTER SECOND
#define IDLE_AFTER (2 * SECOND) /* without a sample */
#define THOROUGH_SCAN_EVERY SECOND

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

/* Returns how long to pause. */
static int64_t do_round(int64_t now, bool thorough) {
    static unsigned long long library_changes;
    static int64_t calm_from, idle_from;
    stop_if_signal_was_taken();
    unsigned long long before = library_changes;
    library_changes = modules_refresh();
    if (threads_scan(thorough) || library_changes != before)
        calm_from = now + CALM_AFTER;
    size_t bytes = digest_ring();
    if (bytes > sample_ring.capacity / 16)
        return FLOODED_PAUSE;
    bool busy = bytes > sample_ring.capacity / 64 || config.period < MILLISECOND;
    if (bytes || now < calm_from)
        idle_from = now + IDLE_AFTER;
    return busy || now < calm_from ? BUSY_PAUSE : now < idle_from ? CALM_PAUSE : IDLE_PAUSE;
}

void watcher_run(uint32_t turn) {
    int64_t pause = FLOODED_PAUSE, next_round = 0;
    int64_t next_thorough = clock_ns(CLOCK_MONOTONIC) + THOROUGH_SCAN_EVERY;
    while (own_threads_wait(turn, pause)) {
        pthread_mutex_lock(&work_lock);
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        if (config.period && now >= next_round) {
            next_round = now + do_round(now, now >= next_thorough);
            if (now >= next_thorough)
                next_thorough = now + THOROUGH_SCAN_EVERY;
        }
        pause = !config.period ? BUSY_PAUSE : config.wall ? wall_look() : next_round - now;
        pthread_mutex_unlock(&work_lock);
    }
}
