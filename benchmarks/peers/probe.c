/* What the benchmark measures with, and the floor that it compares with. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    GAP_NS = 2000, /* reading the clock takes about 40 */
    TURN_NS = 4000000,
};

struct tally {
    int64_t probed_ns, missing_ns;
} own, twins;

bool takes_turns;
static int to_twin[2], from_twin[2];

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Reads the clock for this long, and adds up the times when it was kept from doing so. */
static struct tally watch_clock(int64_t ns) {
    int64_t began = now(), last = began, missing = 0;
    while (last - began - missing < ns) {
        int64_t time = now();
        missing += time - last > GAP_NS ? time - last : 0;
        last = time;
    }
    return (struct tally){last - began - missing, missing};
}

static void add(struct tally *sum, struct tally part) {
    sum->probed_ns += part.probed_ns;
    sum->missing_ns += part.missing_ns;
}

/* The machine's own interruptions are larger than a cheap profiler's, and vary by the second.
 * So an unprofiled twin takes turns with us on the same core. */
void start_twin(int core) {
    if (pipe(to_twin) || pipe(from_twin) || fork())
        return;
    cpu_set_t cores = {0};
    CPU_SET(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    closefrom(from_twin[1] + 1);
    for (int fd = 3; fd < to_twin[0]; fd++)
        close(fd);
    close(to_twin[1]);
    for (int64_t ns; read(to_twin[0], &ns, sizeof ns) > 0;)
        if (write(from_twin[1], (struct tally[]){watch_clock(ns)}, sizeof(struct tally)) < 0)
            break;
    _exit(0);
}

void probe(int64_t ns) {
    add(&own, watch_clock(ns));
    int64_t behind = own.probed_ns - twins.probed_ns;
    struct tally turn;
    if (takes_turns && behind >= TURN_NS && write(to_twin[1], &behind, sizeof behind) > 0 &&
        read(from_twin[0], &turn, sizeof turn) > 0)
        add(&twins, turn);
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
