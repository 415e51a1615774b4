/* Preloaded, it makes the sampler see a leap of time, as if the process had been frozen. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char *start, *end; /* of the sampler's code: Python's sleeps need the true time */
static _Atomic long frozen_seconds;

void freeze(char *code_start, char *code_end, long seconds) {
    start = code_start;
    end = code_end;
    frozen_seconds = seconds;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    long seconds = frozen_seconds;
    char *caller = __builtin_return_address(0);
    if (seconds && clock == CLOCK_MONOTONIC && caller >= start && caller < end)
        now->tv_sec += seconds;
    return result;
}
