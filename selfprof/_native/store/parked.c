#include <pyconfig.h> /* it must come first */

#include "store/parked.h"

#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "store/frames.h"

/* A pattern that ends in a star matches every text that begins with the rest. */
struct function {
    const char *module, *name;
};

/* A wait is judged by its innermost function that is not one of these. */
static const struct function plumbing[] = {
    {"threading", "*"},
    {"selectors", "*"},
    {"multiprocessing.connection", "*"},
    {"multiprocessing.synchronize", "*"},
    {"billiard.connection", "*"},
    {"billiard.synchronize", "*"},
    {"billiard.queues", "*"},
    {"asyncio.locks", "*"},
    {"asyncio.queues", "*"},
    {"asyncio.taskgroups", "*"},
    {"asyncio.tasks", "*"},
    {0},
};

/* Where a pool's threads wait for work. In the main thread, these waits are the program's work. */
static const struct function of_pools[] = {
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
    {0},
};

static const struct function of_servers[] = {
#ifndef Py_GIL_DISABLED /* there, the loop's wait is all that shows of its tasks' waits */
    {"asyncio.base_events", "BaseEventLoop._run_once"},
    /* These call uvloop, which has no Python frames. */
    {"asyncio.runners", "Runner.run"},
    {"granian.server.*", "MPServer._spawn_*"},
    {"granian.server.*", "MTServer._spawn_*"},
    {"gunicorn.workers.gasgi", "ASGIWorker.run"},
#endif
    {"asyncio.base_events", "Server.serve_forever"},
    {"billiard.pool", "Pool._setup_queues.<locals>._poll_result"},
    {"billiard.pool", "Supervisor.body"},
    {"billiard.pool", "TimeoutHandler.body"},
    {"billiard.pool", "Worker._make_recv_method.<locals>._recv"},
    {"celery.utils.timer2", "Timer.run"},
    {"django.utils.autoreload", "StatReloader.tick"},
    {"granian.server.common", "AbstractServer._serve_loop"},
    {"gunicorn.arbiter", "Arbiter.sleep"},
    {"gunicorn.arbiter", "Arbiter.wait_for_signals"},
    {"gunicorn.asgi.protocol", "ASGIProtocol._handle_connection"},
    {"gunicorn.workers.gasgi", "ASGIWorker._serve"},
    {"gunicorn.workers.gthread", "ThreadWorker.run"},
    {"gunicorn.workers.gthread", "ThreadWorker.wait_for_and_dispatch_events"},
    {"gunicorn.workers.sync", "SyncWorker.wait"},
    {"hypercorn.asyncio.lifespan", "Lifespan.asgi_receive"},
    {"hypercorn.asyncio.run", "worker_serve"},
    {"hypercorn.asyncio.task_group", "TaskGroup.__aexit__"},
    {"hypercorn.asyncio.tcp_server", "TCPServer._idle_timeout"},
    {"hypercorn.asyncio.worker_context", "EventWrapper.wait"},
    {"hypercorn.run", "run"},
    {"hypercorn.utils", "check_multiprocess_shutdown_event"},
    {"hypercorn.utils", "raise_shutdown"},
    {"kombu.asynchronous.hub", "Hub.create_loop"},
    {"multiprocessing.resource_tracker", "main"},
    {"socketserver", "BaseServer.serve_forever"},
    {"uvicorn.lifespan.on", "LifespanOn.receive"},
    {"uvicorn.server", "Server.main_loop"},
    {"uvicorn.supervisors.basereload", "BaseReload.pause"},
    {"uvicorn.supervisors.multiprocess", "Multiprocess.run"},
    {"uvicorn.supervisors.multiprocess", "Process.pong"},
    {"waitress.task", "ThreadedTaskDispatcher.handler_thread"},
    {"waitress.wasyncore", "poll*"},
    {"werkzeug._reloader", "ReloaderLoop.run"},
    {0},
};

/* A wait for a broker or for a child process is work, unless the caller is in the next list. */
static const struct function of_others[] = {
    {"amqp.*", "*"},
    {"kombu.connection", "Connection.drain_events"},
    {"kombu.transport.*", "*"},
    {"kombu.utils.eventio", "*"},
    {"multiprocessing.popen_*", "Popen.poll"},
    {"multiprocessing.popen_*", "Popen.wait"},
    {"multiprocessing.process", "BaseProcess.join"},
    {"ssl", "*"},
    {"subprocess", "*"},
    {0},
};

static const struct function idle_callers[] = {
    {"celery.worker.loops", "synloop*"},
    {"kombu.asynchronous.hub", "Hub.create_loop"},
    {"django.utils.autoreload", "restart_with_reloader"},
    {"granian.server.common", "AbstractWorker._watcher"},
    {"werkzeug._reloader", "ReloaderLoop.restart_with_reloader"},
    {0},
};

/* Only the greenlets of requests are seen. Without those, the hub's wait stands for all. */
static const struct function of_hubs[] = {
#ifndef Py_GIL_DISABLED
    {"gevent.hub", "Hub.run"},
#endif
    {0},
};

bool has_requests;

static bool matches(struct bytes text, const char *pattern) {
    size_t size = strlen(pattern), star = pattern[size - 1] == '*';
    size -= star;
    return (star ? text.size >= size : text.size == size) && memcmp(text.data, pattern, size) == 0;
}

static bool is_among(const struct function *list, const struct bytes texts[CODE_TEXTS]) {
    for (; list->module; list++)
        if (matches(texts[CODE_MODULE], list->module) && matches(texts[CODE_NAME], list->name))
            return true;
    return false;
}

enum verdict {
    WORK,
    POOL,
    SERVER,
    ONLY_PLUMBING,
    NO_PYTHON
};

static enum verdict judge(const uint32_t *frames, size_t count) {
    enum verdict verdict = NO_PYTHON;
    bool awaits_other = false;
    for (size_t i = 0; i < count; i++) {
        struct bytes texts[CODE_TEXTS];
        if (!frames_texts(frames[i], texts))
            continue;
        verdict = ONLY_PLUMBING;
        if (is_among(plumbing, texts))
            continue;
        if (is_among(of_others, texts))
            awaits_other = true;
        else if (awaits_other)
            return is_among(idle_callers, texts) ? SERVER : WORK;
        else if (is_among(of_hubs, texts))
            return __atomic_load_n(&has_requests, __ATOMIC_RELAXED) ? SERVER : WORK;
        else
            return is_among(of_pools, texts) ? POOL : is_among(of_servers, texts) ? SERVER : WORK;
    }
    return verdict;
}

static bool is_uwsgi(void) {
    const char *path = (const char *)getauxval(AT_EXECFN),
               *slash = path ? strrchr(path, '/') : NULL;
    return path && strncmp(slash ? slash + 1 : path, "uwsgi", 5) == 0;
}

bool is_parked(const struct sample_record *blocked, const uint32_t *frames, size_t count) {
    if (blocked->lock.kind == PYTHON_RLOCK || frames[0] == frames_marker(MARKER_UNSAMPLED))
        return false;
    enum verdict verdict = judge(frames, count);
    if (verdict == NO_PYTHON && is_uwsgi()) /* it also reads requests and writes responses in C */
        return !blocked->transfers;
    bool is_of_pool = verdict == POOL || verdict == NO_PYTHON; /* such as OpenMP's */
    return verdict == SERVER || (is_of_pool && (pid_t)blocked->tid != getpid());
}

bool is_parked_task(const uint32_t *frames, size_t count) {
    return judge(frames, count) == SERVER;
}
