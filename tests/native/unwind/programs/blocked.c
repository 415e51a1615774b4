/* Unwinds another thread from what /proc tells of its system call. */
#include "modules/modules.h"
#include "unwind/unwind.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int tid;

__attribute__((noinline)) static void wait_for_ever(void) {
    tid = (int)syscall(SYS_gettid);
    pause();
    __asm__ volatile("");
}

static void *sleeper(void *unused) {
    wait_for_ever();
    return unused;
}

static bool is_paused(uintptr_t *sp, uintptr_t *pc) {
    char path[64];
    sprintf(path, "/proc/self/task/%d/syscall", tid);
    FILE *file = fopen(path, "r");
    bool paused = file && fscanf(file, "%*d %*x %*x %*x %*x %*x %*x %lx %lx", sp, pc) == 2;
    if (file)
        fclose(file);
    return paused;
}

int main(void) {
    memory_init();
    modules_refresh();
    pthread_t thread;
    pthread_create(&thread, NULL, sleeper, NULL);
    uintptr_t sp, pc;
    while (!is_paused(&sp, &pc))
        usleep(1000);

    struct unwind_scratch *scratch = calloc(1, unwind_scratch_size());
    struct memory memory;
    struct native_frame frames[16];
    enum unwind_stop stop;
    memory_begin(&memory, 0, 0, true);
    size_t count = unwind_from_syscall(scratch, &memory, pc, sp, frames, 16, &stop);
    assert(stop == UNWIND_ROOT && count >= 4);
    assert(frames[1].address - frames[1].function_offset == (uintptr_t)wait_for_ever);
    assert(frames[2].address - frames[2].function_offset == (uintptr_t)sleeper);

    memory_begin(&memory, 0, 0, true);
    assert(unwind_from_syscall(scratch, &memory, pc, 4096, frames, 16, &stop) == 1);
    assert(stop == UNWIND_BAD_READ);
    puts("unwound");
}
