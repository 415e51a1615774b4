/* Times each unwinder on the stack of its caller. run.py loads this into the interpreter. */
#include "modules/modules.h"
#include "unwind/unwind.h"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <libunwind.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    DEPTH = 1024,
    WALKS = 200
};

static struct unwind_scratch *scratch;
static int (*libgcc_backtrace)(int (*)(void *, void *), void *);
static uintptr_t (*libgcc_get_ip)(void *);
static void *addresses[DEPTH];
static ucontext_t context;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static size_t by_selfprof(void) {
    static struct native_frame frames[DEPTH];
    struct memory memory;
    enum unwind_stop stop;
    memory_begin(&memory, unwind_context_sp(&context), UINTPTR_MAX, false);
    size_t count = unwind_from_context(scratch, &memory, &context, frames, DEPTH, &stop);
    return stop == UNWIND_ROOT ? count : 0;
}

static size_t by_unw_backtrace(void) {
    return (size_t)unw_backtrace(addresses, DEPTH);
}

static size_t by_unw_step(void) {
    unw_cursor_t cursor;
    size_t count = 0;
    unw_init_local(&cursor, &context);
    do
        unw_get_reg(&cursor, UNW_REG_IP, (unw_word_t *)&addresses[count++]);
    while (count < DEPTH && unw_step(&cursor) > 0);
    return count;
}

static int note_address(void *frame, void *count) {
    addresses[(*(size_t *)count)++ % DEPTH] = (void *)libgcc_get_ip(frame);
    return 0;
}

static size_t by_libgcc(void) {
    size_t count = 0;
    libgcc_backtrace(note_address, &count);
    return count;
}

EXPORT void prepare(void) {
    void *libgcc = dlopen("libgcc_s.so.1", RTLD_NOW); /* libunwind exports the same names */
    libgcc_backtrace = dlsym(libgcc, "_Unwind_Backtrace");
    libgcc_get_ip = dlsym(libgcc, "_Unwind_GetIP");
    scratch = calloc(1, unwind_scratch_size());
    memory_init();
}

EXPORT double time_refresh(void) {
    double start = now();
    modules_refresh();
    return now() - start;
}

/* Nanoseconds a frame, over one walk or many. */
EXPORT double time_walks(int unwinder, bool many, size_t *frames) {
    size_t (*const unwinders[])(void) = {by_selfprof, by_unw_backtrace, by_unw_step, by_libgcc};
    getcontext(&context);
    size_t total = 0;
    double start = now();
    for (int i = 0; i < (many ? WALKS : 1); i++)
        total += *frames = unwinders[unwinder]();
    return (now() - start) / (double)total;
}
