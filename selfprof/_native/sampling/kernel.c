#include "sampling/kernel.h"

#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/sandbox.h"

enum {
    CLOSE_RANGE = 436, /* on both processors; older headers lack it */
    UNSHARE_FIRST = 2,
};

#define SLOWEST_TICK (10 * MILLISECOND)

/* From this release on, a CPU timer fires when its thread returns to user space, and not in the
 * tick's interrupt: CONFIG_POSIX_CPU_TIMERS_TASK_WORK. Red Hat's 4.18 has no backport of that. */
#if defined(__x86_64__)
#define FIRST_SAFE_RELEASE 5010
#else
#define FIRST_SAFE_RELEASE 5016
#endif

static struct sp_kernel examine(void) {
    struct timespec resolution = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
    struct utsname names = {0};
    int major = 0, minor = 0;
    uname(&names);
    sscanf(names.release, "%d.%d", &major, &minor);
    /* gVisor names a fixed release and date, and calls its coarse clock exact. */
    bool is_gvisor =
        strstr(names.release, "gvisor") || strstr(names.version, "Jan 10 15:06:54 PST 2016");
    return (struct sp_kernel){
        .tick_ns = resolution.tv_nsec >= MILLISECOND / 10 ? resolution.tv_nsec : SLOWEST_TICK,
        .is_gvisor = is_gvisor,
        .interrupts_calls = is_gvisor || 1000 * major + minor < FIRST_SAFE_RELEASE,
    };
}

const struct sp_kernel *kernel_traits(void) {
    static struct sp_kernel traits;
    if (!traits.tick_ns)
        traits = examine();
    return &traits;
}

const struct sp_kernel *sp_kernel(void) {
    return kernel_traits();
}

static bool may_leave_descriptors;

static int leave_descriptors(const void *unused) {
    (void)unused;
    return (int)syscall(CLOSE_RANGE, 0L, (long)~0u, (long)UNSHARE_FIRST);
}

void kernel_try_leaving_descriptors(void) {
    static struct trial trial;
    may_leave_descriptors = sandbox_survives(&trial, leave_descriptors, NULL);
}

bool kernel_leave_descriptors(void) {
    return may_leave_descriptors && leave_descriptors(NULL) == 0;
}
