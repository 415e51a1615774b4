/* What native libraries and sandboxes do to a process. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Returns the CPU time that it took. It seldom reads the clock: each reading is a chance for the
 * scheduler to switch threads between two ticks. */
double compute(double seconds) {
    static _Atomic double steps_a_second = 1e8;
    double began = cpu_seconds(), now = began;
    while (now < began + seconds * 0.97) {
        double before = now, steps = 10000 + (began + seconds - now) * 0.9 * steps_a_second;
        for (unsigned long left = steps, value = 1; left; left--)
            __asm__ volatile("" : "=r"(value) : "0"(value * value + left));
        now = cpu_seconds();
        steps_a_second = steps / (now - before);
    }
    return now - began;
}

/* A library that treats EINTR as failure. */
int count_interrupted_waits(int rounds) {
    int interrupted = 0;
    for (int i = 0; i < rounds; i++) {
        compute(0.0002);
        struct timespec pause = {0, 100000};
        interrupted += (i % 2 ? ppoll(NULL, 0, &pause, NULL) : nanosleep(&pause, NULL)) < 0;
    }
    return interrupted;
}

static int filter(int call, unsigned action) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

const int perf_event_open_call = SYS_perf_event_open, process_vm_readv_call = SYS_process_vm_readv,
          timer_create_call = SYS_timer_create;

/* With an error of 0, the call kills the process. */
int forbid(int call, int error) {
    return filter(call, error ? SECCOMP_RET_ERRNO | error : SECCOMP_RET_KILL_PROCESS);
}

const void *alternate_stack(void) {
    stack_t stack;
    sigaltstack(NULL, &stack);
    return stack.ss_sp;
}
