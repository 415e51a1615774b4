/* Preloaded. Ends the process if the SIGPROF handler allocates or enters the loader.
 * With SLOW_READS_NS, each checked read in the handler also takes that long. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

long signals_seen;

static __thread int in_handler __attribute__((tls_model("initial-exec")));
static struct sigaction wrapped;
static long slow_reads_ns;
static __typeof__(sigaction) *real_sigaction;
static __typeof__(syscall) *real_syscall;
static __typeof__(dl_iterate_phdr) *real_iterate;

__attribute__((constructor)) static void prepare(void) {
    real_sigaction = dlsym(RTLD_NEXT, "sigaction");
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    real_iterate = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    slow_reads_ns = atol(getenv("SLOW_READS_NS") ?: "0");
}

static void forbid_in_handler(void) {
    if (in_handler)
        _exit(99);
}

void *malloc(size_t size) {
    forbid_in_handler();
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    forbid_in_handler();
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
    forbid_in_handler();
    return __libc_realloc(block, size);
}

void free(void *block) {
    forbid_in_handler();
    __libc_free(block);
}

int dl_iterate_phdr(int (*callback)(struct dl_phdr_info *, size_t, void *), void *data) {
    forbid_in_handler();
    return real_iterate(callback, data);
}

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

long syscall(long number, ...) {
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (in_handler && slow_reads_ns && number == SYS_rt_sigprocmask)
        for (long end = cpu_ns() + slow_reads_ns; cpu_ns() < end;)
            continue;
    return real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

static void wrapper(int signal, siginfo_t *info, void *context) {
    __atomic_fetch_add(&signals_seen, 1, __ATOMIC_RELAXED);
    in_handler = 1;
    wrapped.sa_sigaction(signal, info, context);
    in_handler = 0;
}

int sigaction(int signal, const struct sigaction *action, struct sigaction *old) {
    if (signal != SIGPROF)
        return real_sigaction(signal, action, old);
    if (old)
        *old = wrapped;
    if (!action)
        return 0;
    struct sigaction ours = wrapped = *action;
    ours.sa_sigaction = wrapper;
    return real_sigaction(signal, &ours, NULL);
}
