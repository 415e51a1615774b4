#include "sampler.h"

#include "modules/modules.h"
#include "unwind/unwind.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    SAMPLES = 20000,
    DEPTH = 128,
    WALKS = 16,
    MAIN_STACK = 1 << 20,
    TRAP_FLAG = 0x100
};

static struct sample {
    atomic_size_t count;
    enum unwind_stop stop;
    struct native_frame frames[DEPTH];
} *samples;
static struct {
    atomic_bool busy;
    struct unwind_scratch *scratch;
} walks[WALKS];
static atomic_int taken;
static atomic_bool stopped;
static uintptr_t main_stack_top;

static void take_sample(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    int saved_errno = errno, walk = 0, index = stopped ? SAMPLES : taken++;
    if (index >= SAMPLES)
        return;
    while (atomic_exchange(&walks[walk].busy, true))
        walk = (walk + 1) % WALKS;
    struct sample *sample = &samples[index];
    struct memory memory;
    uintptr_t sp = unwind_context_sp(context);
    bool proven = index % 2 && main_stack_top - sp < MAIN_STACK; /* both ways get their turn */
    memory_begin(&memory, proven ? sp : 0, proven ? main_stack_top : 0, false);
    sample->count = unwind_from_context(walks[walk].scratch, &memory, context, sample->frames,
                                        DEPTH, &sample->stop);
    walks[walk].busy = false;
    errno = saved_errno;
}

void sampler_init(void) {
    bool can_read = memory_init();
    assert(can_read);
    main_stack_top = getauxval(AT_RANDOM);
    modules_refresh();
    samples = calloc(SAMPLES, sizeof *samples);
    for (int i = 0; i < WALKS; i++)
        walks[i].scratch = calloc(1, unwind_scratch_size());
    struct sigaction action = {.sa_sigaction = take_sample, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGPROF, &action, NULL);
    sigaction(SIGTRAP, &action, NULL);
}

void sampler_refresh(void) {
    modules_refresh();
}

void sampler_arm(int tid) {
    struct {
        union sigval value;
        int signal, notify, tid, padding[11];
    } event = {.signal = SIGPROF, .notify = 4 /* SIGEV_THREAD_ID */, .tid = tid};
    if (!tid)
        event.tid = (int)syscall(SYS_gettid);
    long period = getenv("SAMPLER_PERIOD") ? atol(getenv("SAMPLER_PERIOD")) : 211000;
    struct itimerspec every = {{0, period}, {0, period}};
    int timer;
    long failed = syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) ||
                  syscall(SYS_timer_settime, timer, 0, &every, NULL);
    assert(!failed);
}

#if defined(__x86_64__)
static void toggle_stepping(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] ^= TRAP_FLAG;
}

void sampler_step(void (*function)(long), long argument) {
    struct sigaction action = {.sa_sigaction = toggle_stepping, .sa_flags = SA_SIGINFO};
    sigaction(SIGUSR2, &action, NULL);
    kill(getpid(), SIGUSR2);
    function(argument);
    kill(getpid(), SIGUSR2);
}
#endif

void sampler_forget(void) {
    taken = 0;
}

int sampler_count(void) {
    return taken;
}

void sampler_print(void) {
    stopped = true;
    uint32_t last_module = 0;
    for (struct sample *sample = samples; sample < samples + SAMPLES; sample++) {
        size_t count = sample - samples < taken ? sample->count : 0;
        if (count == 0)
            continue;
        printf("sample %d", sample->stop);
        for (struct native_frame *frame = sample->frames; frame < sample->frames + count; frame++) {
            printf(" %x:%lx:%lx:%lx:%x", frame->module, frame->address, frame->sp, frame->cfa,
                   frame->function_offset);
            last_module = frame->module > last_module ? frame->module : last_module;
        }
        printf("\n");
    }
    for (uint32_t id = 1; id <= last_module; id++) {
        const struct module_info *module = modules_describe(id);
        if (module)
            printf("module %x %lx %s\n", id, module->bias, module->path);
    }
    fflush(stdout);
}
