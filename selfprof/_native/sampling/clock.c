#include "sampling/clock.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "sampling/kernel.h"
#include "sampling/perf.h"

enum {
    SILENT_TICKS = 4, /* beyond those of one period: then the perf event is taken to be gone */
    SLACK_TICKS = 2,  /* by which a thread's ticks and its exact clock differ by chance */
    MAX_CATCH_UP = 8, /* periods in one sample; what is owed beyond that stays [unsampled] */
};

/* The C libraries disagree on the name of the thread's field, and on what a timer_t is. */
struct kernel_sigevent {
    union sigval value;
    int signal, notify, tid;
    char padding[44];
};

static int64_t tick_ns;

static bool start_timer(struct thread *thread, int64_t period) {
    struct kernel_sigevent event = {
        .value.sival_ptr = thread,
        .signal = config.signal,
        .notify = SIGEV_THREAD_ID,
        .tid = thread->tid,
    };
    /* A tick that finds the thread in user space cannot find it about to block. */
    enum thread_clock kind = config.user_time_only ? CLOCK_TICKS_USER : CLOCK_TICKS_ALL;
    if (syscall(SYS_timer_create, thread_clock(thread->tid, kind), &event, &thread->timer) != 0) {
        thread->timer = -1;
        return false;
    }
    /* With a random first expiry, threads that live less than a period get their share. */
    int64_t first = 1 + thread_random(thread, period);
    struct itimerspec times = {to_timespec(period), to_timespec(first)};
    if (thread->perf_fd < 0)
        thread->accounted_ns += first - period;
    return syscall(SYS_timer_settime, thread->timer, 0, &times, NULL) == 0;
}

static int64_t system_ns(pid_t tid) {
    return clock_ns(thread_clock(tid, CLOCK_TICKS_ALL)) -
           clock_ns(thread_clock(tid, CLOCK_TICKS_USER));
}

static bool start_clocks(struct thread *thread) {
    thread->accounted_ns = clock_ns(thread_clock(thread->tid, CLOCK_EXACT));
    if (!config.perf_signal)
        return start_timer(thread, config.period);
    thread->system_ns = system_ns(thread->tid);
    if (perf_open(thread))
        return config.kernel || config.user_time_only || config.event != SP_CPU ||
               start_timer(thread, tick_ns);
    count(&counters.threads_without_perf, 1);
    return config.event == SP_CPU && start_timer(thread, config.period);
}

void clock_arm(struct thread *thread) {
    tick_ns = kernel_traits()->tick_ns;
    if (thread->armed || thread->blocks_signals)
        return;
    thread->armed = true;
    thread->carried_weight = thread->quiet_until_ns = 0;
    thread->silent_ticks = thread->slow_samples = 0;
    if (start_clocks(thread))
        count(&counters.threads_armed, 1);
    else if (clock_ns(thread_clock(thread->tid, CLOCK_EXACT)) >= 0)
        count(&counters.threads_unarmed, 1);
}

void clock_disarm(struct thread *thread) {
    if (thread->timer >= 0)
        syscall(SYS_timer_delete, thread->timer);
    thread->timer = -1;
    perf_close(thread);
    thread->armed = false;
}

/* Whether the signal was held back until the rt_sigprocmask call that has just returned. */
static bool was_just_unblocked(const ucontext_t *context) {
#if defined(__x86_64__)
    const greg_t *registers = context->uc_mcontext.gregs;
    return registers[REG_RCX] == registers[REG_RIP] && registers[REG_RAX] == 0 &&
           registers[REG_R10] == 8 && (uint32_t)registers[REG_RDI] <= SIG_SETMASK;
#else
    return context->uc_mcontext.regs[8] == SYS_rt_sigprocmask && context->uc_mcontext.regs[3] == 8;
#endif
}

/* Beside a perf event, a tick counts only if it fell in the kernel. It then stands for all the CPU
 * time that no signal has accounted for. */
static int64_t weigh_tick(struct thread *thread) {
    int64_t system = system_ns(thread->tid);
    bool in_kernel = system > thread->system_ns;
    thread->system_ns = system;
    if (!in_kernel && ++thread->silent_ticks < SILENT_TICKS + 2 * config.period / tick_ns)
        return 0;
    int64_t weight = clock_ns(thread_clock(thread->tid, CLOCK_EXACT)) - thread->accounted_ns;
    if (weight <= 0)
        return 0;
    thread->accounted_ns += weight;
    return weight;
}

/* A timer counts the ticks that find its thread running. On a crowded machine the scheduler can
 * keep a thread out of step with them, so its weights are held to its exact clock. */
static int64_t weigh_timer(struct thread *thread, int overruns) {
    int64_t weight = config.period * (1 + (int64_t)overruns), slack = SLACK_TICKS * tick_ns;
    if (config.user_time_only) /* the exact clock counts the time in the kernel too */
        return weight;
    int64_t exact = clock_ns(thread_clock(thread->tid, CLOCK_EXACT));
    int64_t owed = exact < 0 ? 0 : exact - thread->accounted_ns - weight;
    int64_t change = owed > slack ? owed - slack : owed < -slack ? owed + slack : 0;
    change = change > -weight * 3 / 4 ? change : -weight * 3 / 4;
    thread->accounted_ns += weight + change;
    int64_t most = MAX_CATCH_UP * (config.period > tick_ns ? config.period : tick_ns);
    return weight + (change < most ? change : most);
}

int64_t clock_weigh(struct thread *thread, const siginfo_t *info, const void *context) {
    if (info->si_code == POLL_IN && thread->perf_fd >= 0 && info->si_fd == thread->perf_fd) {
        int64_t weight = perf_next_period(thread);
        thread->accounted_ns += weight;
        thread->silent_ticks = 0;
        return weight;
    }
    if (info->si_code != SI_TIMER || info->si_value.sival_ptr != thread)
        return 0;
    int64_t weight =
        thread->perf_fd >= 0 ? weigh_tick(thread) : weigh_timer(thread, info->si_overrun);
    /* Time spent with the signal blocked is not this stack's: it shows as [unsampled]. */
    int64_t usual = config.period > tick_ns ? config.period : tick_ns;
    return weight > usual && was_just_unblocked(context) ? usual : weight;
}
