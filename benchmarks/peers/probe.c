/* What the benchmark measures with, and the floor that it compares with. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    GAP_NS = 500 /* reading the clock takes about 30 */
};

int64_t probed_ns, missing_ns;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Reads the clock for this long, and adds up the times when it was kept from doing so. */
void probe(int64_t ns) {
    int64_t began = now(), last = began, missing = 0;
    while (last - began - missing < ns) {
        int64_t time = now();
        missing += time - last > GAP_NS ? time - last : 0;
        last = time;
    }
    probed_ns += last - began - missing;
    missing_ns += missing;
}

static void nothing(int signal) {
    (void)signal;
}

static int arm_perf_event(pid_t tid, long period) {
    struct perf_event_attr event = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof event,
        .config = PERF_COUNT_SW_TASK_CLOCK,
        .sample_period = period,
        .exclude_kernel = 1,
        .wakeup_events = 1,
    };
    int fd = syscall(SYS_perf_event_open, &event, tid, -1, -1, 0);
    return fd < 0 || fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, tid}) ||
           fcntl(fd, F_SETSIG, SIGPROF) || fcntl(fd, F_SETFL, O_ASYNC);
}

static int arm_timer(pid_t tid, long period) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = tid;
    timer_t timer;
    return timer_create(~(unsigned)tid << 3 | 4, &event, &timer) ||
           timer_settime(timer, 0, &(struct itimerspec){{0, period}, {0, period}}, NULL);
}

/* An empty handler on selfprof's clocks: a timer, and above the tick rate a perf event too. */
int arm_empty_handler(pid_t tid, int hz) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    long period = 1000000000 / hz;
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = nothing, .sa_flags = SA_RESTART}, NULL);
    if (period >= tick.tv_nsec)
        return arm_timer(tid, period);
    return arm_perf_event(tid, period) || arm_timer(tid, tick.tv_nsec);
}
