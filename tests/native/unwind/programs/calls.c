/* Known call chains: calls FUNCTION (timer COUNT | thread COUNT | step | 'step twice')
 * The function is in $LIBRARY if that is set, and $REPLACEMENT then takes that file's place. */
#include "sampler.h"

#include <alloca.h>
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(default)

/* The empty statement after a call keeps it from becoming a jump. */
#define KEEP(value) __asm__ volatile("" ::"r"(value) : "memory")
#define FUNCTION __attribute__((noinline)) void

FUNCTION leaf(long rounds) {
    for (long i = 0; i < rounds; i++)
        KEEP(i);
}

FUNCTION many_arguments(long rounds, long b, long c, long d, long e, long f, long g, long h, long i,
                        long j) {
    leaf(rounds);
    KEEP(b + c + d + e + f + g + h + i + j);
}

/* GCC describes this frame with expressions. */
FUNCTION realigned(long rounds) {
    _Alignas(64) char aligned[64];
    char *sized = alloca(16 + rounds % 7);
    KEEP(aligned);
    many_arguments(rounds, 2, 3, 4, 5, 6, 7, 8, 9, rounds);
    KEEP(sized);
}

FUNCTION large_frame(long rounds) {
    char large[300000];
    KEEP(large);
    realigned(rounds);
    KEEP(large);
}

FUNCTION plain(long rounds) {
    large_frame(rounds);
    KEEP(0);
}

int compare(const void *a, const void *b) {
    leaf(20);
    return *(const int *)a - *(const int *)b;
}

FUNCTION through_libc(long rounds) {
    int numbers[] = {5, 3, 8, 1, 9, 2, (int)rounds};
    KEEP(getppid()); /* the first call goes through the loader */
    qsort(numbers, 7, sizeof *numbers, compare);
    KEEP(numbers);
}

FUNCTION through_vdso(long rounds) {
    struct timespec now;
    for (long i = 0; i < rounds; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

FUNCTION on_signal(int signal) {
    leaf(200000);
    KEEP(signal);
}

FUNCTION signalled(long on_own_stack) {
    /* This lies above the frame that the signal interrupts, so the walk must step down. */
    char space[1 << 17];
    stack_t stack = {.ss_sp = space, .ss_size = sizeof space}, before;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = on_own_stack ? SA_ONSTACK : 0};
    sigaltstack(&stack, &before);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    sigaltstack(&before, NULL);
}

FUNCTION in_handler(long rounds) {
    signalled(0);
    KEEP(rounds);
}

FUNCTION on_signal_stack(long rounds) {
    signalled(1);
    KEEP(rounds);
}

FUNCTION recursive(long depth) {
    (depth ? recursive : leaf)(depth ? depth - 1 : 20000);
    KEEP(depth);
}

static void (*scenario)(long);
static int wanted;

void *run(void *unused) {
    sampler_arm(0);
    while (sampler_count() < wanted)
        scenario(1000);
    return unused;
}

int main(int argc, char **argv) {
    void *library = dlopen(getenv("LIBRARY"), RTLD_LAZY);
    assert(argc >= 3 && library);
    scenario = (void (*)(long))dlsym(library, argv[1]);
    assert(scenario);
    if (getenv("REPLACEMENT"))
        rename(getenv("REPLACEMENT"), getenv("LIBRARY"));
    sampler_init();
#if defined(__x86_64__)
    if (strcmp(argv[2], "step") == 0)
        sampler_step(scenario, 3);
    if (strcmp(argv[2], "step twice") == 0) {
        sampler_step(scenario, 3);
        sampler_refresh();
        sampler_forget();
        sampler_step(scenario, 3);
    }
#endif
    wanted = argc > 3 ? atoi(argv[3]) : 0;
    pthread_t thread;
    if (strcmp(argv[2], "thread") == 0) {
        pthread_create(&thread, NULL, run, NULL);
        pthread_join(thread, NULL);
    }
    if (strcmp(argv[2], "timer") == 0)
        run(NULL);
    sampler_print();
    return 0;
}
