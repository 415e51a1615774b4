/* Native code that makes a signal handler's life hard. Times are the calling thread's CPU time. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    PAGE = 65536, /* a multiple of every page size */
    PAINT = 0xa5,
};

static volatile unsigned sink;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

__attribute__((noinline)) void spin(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (int i = 0; i < 20000; i++)
            sink++;
}

static char *pages(int protection) {
    char *start = mmap(NULL, 2 * PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(start != MAP_FAILED);
    return start;
}

/* Its unwind data says that its frame lies at `address`. It returns how often *watched changed. */
long misleading(void *address, const int *watched, long rounds);
#if defined(__x86_64__)
__asm__(".globl misleading; .type misleading, @function; misleading:\n"
        ".cfi_startproc; .cfi_def_cfa %rdi, 16\n"
        "   xor %eax, %eax; mov (%rsi), %ecx\n"
        "1: cmp (%rsi), %ecx; je 2f; inc %rax; mov %ecx, (%rsi)\n"
        "2: dec %rdx; jnz 1b; ret\n"
        ".cfi_endproc; .size misleading, . - misleading");
#else
__asm__(".globl misleading; .type misleading, %function; misleading:\n"
        ".cfi_startproc; .cfi_def_cfa x0, 16; .cfi_offset x30, -8\n"
        "   mov x3, 0; ldr w4, [x1]\n"
        "1: ldr w5, [x1]; cmp w4, w5; b.eq 2f; add x3, x3, 1; str w4, [x1]\n"
        "2: subs x2, x2, 1; b.ne 1b; mov x0, x3; ret\n"
        ".cfi_endproc; .size misleading, . - misleading");
#endif

static long mislead(void *address, double seconds) {
    long changes = 0;
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;) {
        errno = EDOM;
        changes += misleading(address, &errno, 1000000);
    }
    return changes;
}

long count_errno_changes(double seconds) {
    return mislead(pages(PROT_NONE), seconds);
}

static atomic_bool done;

static void *flicker(void *page) {
    while (!done) {
        mprotect(page, PAGE, PROT_READ);
        mprotect(page, PAGE, PROT_NONE);
    }
    return NULL;
}

void mislead_to_a_vanishing_page(double seconds) {
    pthread_t thread;
    char *page = pages(PROT_NONE);
    assert(pthread_create(&thread, NULL, flicker, page) == 0);
    mislead(page, seconds);
    done = true;
    pthread_join(thread, NULL);
}

/* Spins on an alternate stack above a guard page. Returns how many of its bytes were touched. */
long spin_with_alternate_stack(long size, double seconds) {
    char *base = pages(PROT_READ | PROT_WRITE) + PAGE;
    mprotect(base - PAGE, PAGE, PROT_NONE);
    memset(base, PAINT, PAGE);
    assert(sigaltstack(&(stack_t){.ss_sp = base, .ss_size = (size_t)size}, NULL) == 0);
    if (seconds)
        spin(seconds);
    else
        raise(SIGUSR1);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    long untouched = 0;
    while (untouched < size && base[untouched] == (char)PAINT)
        untouched++;
    return size - untouched;
}

static double handler_seconds;

__attribute__((noinline)) void other_handler(int signal) {
    if (handler_seconds)
        spin(handler_seconds);
    sink += (unsigned)signal;
}

/* The same inside another signal's handler. Without spinning, that measures the kernel's frame. */
long spin_in_another_handler(long size, double seconds) {
    spin(0); /* lazy binding takes much stack */
    handler_seconds = seconds;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = other_handler, .sa_flags = SA_ONSTACK},
              NULL);
    return spin_with_alternate_stack(size, 0);
}

static void *spin_a_while(void *unused) {
    spin(0.4);
    return unused;
}

void spin_on_the_smallest_thread(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    assert(pthread_create(&thread, &attributes, spin_a_while, NULL) == 0);
    pthread_join(thread, NULL);
}

/* `welcome` has the thread sampled at once. */
static void *await_cancellation(void *welcome) {
    ((void (*)(int))welcome)(0);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (;;)
        sink++;
    return NULL;
}

void cancel_busy_threads(void *welcome, int times) {
    for (int i = 0; i < times; i++) {
        pthread_t thread;
        assert(pthread_create(&thread, NULL, await_cancellation, welcome) == 0);
        usleep(1500);
        pthread_cancel(thread);
        pthread_join(thread, NULL);
    }
}

static void *allocate(void *welcome) {
    ((void (*)(int))welcome)(0);
    for (size_t i = 0; i < 5000; i++) {
        void *volatile block = malloc(i * 37 % 9000);
        free(block);
    }
    return NULL;
}

void allocate_on_a_new_thread(void *welcome) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, allocate, welcome) == 0);
    pthread_join(thread, NULL);
}
