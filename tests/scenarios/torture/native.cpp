// The native half of the torture run's workloads.
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <stdexcept>
#include <string>

// CPU time of threads that mostly end before a scan finds them.
long brief_threads_ns;

static int calls_a_thread;
static volatile unsigned sink;

static void spin(int steps) {
    for (int i = 0; i < steps; i++)
        sink = sink * 31 + 7;
}

__attribute__((noinline)) static int throw_from(int depth) {
    std::string needs_cleanup(40, 'x');
    if (depth == 0)
        throw std::runtime_error(needs_cleanup);
    return throw_from(depth - 1) + needs_cleanup[depth % 40];
}

static void *end_brief_thread() {
    timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    brief_threads_ns += used.tv_sec * 1000000000 + used.tv_nsec;
    return nullptr;
}

static void *call_often(void *callback) {
    for (int i = 0; i < calls_a_thread; i++)
        reinterpret_cast<void (*)()>(callback)();
    return end_brief_thread();
}

// The blocks may be another thread's.
static void replace_blocks(void *blocks) {
    static unsigned seed;
    for (char **it = static_cast<char **>(blocks), **end = it + 100; it < end; it++) {
        if (*it && strcmp(*it, "intact"))
            abort();
        size_t size = 16 + (rand_r(&seed) % 1000 << rand_r(&seed) % 8);
        if (size % 2) {
            free(*it);
            *it = static_cast<char *>(calloc(1, size));
        } else {
            *it = static_cast<char *>(realloc(*it, size));
        }
        strcpy(*it, "intact");
    }
}

static void *replace_blocks_once(void *blocks) {
    replace_blocks(blocks);
    return end_brief_thread();
}

// Each of these returns how often something went wrong.
extern "C" {

int throw_and_catch(int times) {
    int missed = times;
    for (int i = 0; i < times; i++) {
        try {
            throw_from(i % 12);
        } catch (const std::runtime_error &) {
            missed--;
        }
    }
    return missed;
}

// Each call makes a thread state and destroys it.
int call_from_new_thread(void *callback, int times) {
    calls_a_thread = times;
    pthread_t thread;
    return pthread_create(&thread, nullptr, call_often, callback) || pthread_join(thread, nullptr);
}

int allocate_and_free(int times) {
    char *blocks[100] = {};
    pthread_t thread;
    int failed = pthread_create(&thread, nullptr, replace_blocks_once, blocks);
    failed = failed || pthread_join(thread, nullptr);
    for (int i = 0; i < times; i++)
        replace_blocks(blocks);
    for (char *block : blocks)
        free(block);
    return failed;
}

int load_and_unload(const char *path, int times) {
    for (int i = 0; i < times; i++) {
        void *library = dlopen(path, RTLD_NOW);
        if (!library)
            return 1;
        reinterpret_cast<void (*)(int)>(dlsym(library, "plugin_work"))(20000);
        dlclose(library);
    }
    return 0;
}

// The kernel never restarts this call after a handler.
int poll_without_retry(int times) {
    int interrupted = 0;
    for (int i = 0; i < times; i++) {
        spin(20000);
        timespec pause = {0, 20000};
        interrupted += ppoll(nullptr, 0, &pause, nullptr) < 0;
    }
    return interrupted;
}
}
