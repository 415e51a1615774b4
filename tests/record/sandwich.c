/* C layers for Python to call and be called from, and a thread that never runs Python. */
#include <pthread.h>
#include <time.h>

static volatile unsigned long sink;

__attribute__((noipa)) static void inner_spin(long rounds) {
    volatile char padding[200];
    for (long i = 0; i < rounds; i++)
        sink += padding[i & 127] = (char)i;
}

__attribute__((noipa)) void inner_entry(long rounds) {
    inner_spin(rounds);
    sink++;
}

__attribute__((noipa)) static void outer_helper(void (*callback)(void)) {
    callback();
    sink++;
}

__attribute__((noipa)) void outer_entry(void (*callback)(void)) {
    outer_helper(callback);
    sink++;
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) static void *native_worker(void *seconds) {
    while (thread_seconds() < *(double *)seconds)
        inner_spin(100000);
    return NULL;
}

void run_native_thread(double seconds) {
    pthread_t thread;
    pthread_create(&thread, NULL, native_worker, &seconds);
    pthread_join(thread, NULL);
}
