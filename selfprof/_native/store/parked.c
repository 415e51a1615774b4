#include "store/parked.h"

#include <string.h>

#include "store/frames.h"

static const char *const plumbing[] = {
    "threading",
    "selectors",
    "multiprocessing.connection",
    "multiprocessing.synchronize",
};

/* A thread waits for work if one of these is its innermost function outside the plumbing. */
static const struct {
    const char *module, *name;
} waits_for_work[] = {
    {"concurrent.futures.thread", "_worker"},
    {"concurrent.futures.process", "_ExecutorManagerThread.wait_result_broken_or_wakeup"},
    {"multiprocessing.pool", "worker"},
    {"multiprocessing.pool", "Pool._handle_tasks"},
    {"multiprocessing.pool", "Pool._handle_results"},
    {"multiprocessing.pool", "Pool._wait_for_updates"},
    {"multiprocessing.queues", "Queue._feed"},
    {"queue", "Queue.get"},
    {"gevent._threading", "_Condition.wait"},
    {"gevent._threading", "acquire_with_timeout"},
};

static bool is(struct bytes text, const char *wanted) {
    return bytes_equal(text, (struct bytes){wanted, strlen(wanted)});
}

static bool is_plumbing(struct bytes module) {
    for (size_t i = 0; i < sizeof plumbing / sizeof *plumbing; i++)
        if (is(module, plumbing[i]))
            return true;
    return false;
}

static bool is_wait_for_work(const struct bytes texts[CODE_TEXTS]) {
    for (size_t i = 0; i < sizeof waits_for_work / sizeof *waits_for_work; i++)
        if (is(texts[CODE_MODULE], waits_for_work[i].module) &&
            is(texts[CODE_NAME], waits_for_work[i].name))
            return true;
    return false;
}

bool is_parked(const uint32_t *frames, size_t count) {
    bool has_python = false;
    for (size_t i = 0; i < count; i++) {
        struct bytes texts[CODE_TEXTS];
        if (!frames_texts(frames[i], texts))
            continue;
        if (!is_plumbing(texts[CODE_MODULE]))
            return is_wait_for_work(texts);
        has_python = true;
    }
    return !has_python; /* a native pool, such as OpenMP's */
}
