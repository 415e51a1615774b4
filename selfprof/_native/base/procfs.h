/* What /proc says of one of our threads. */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/records.h"

enum {
    PROCFS_NAME_SIZE = 16
};

struct thread_status {
    bool runnable;
    bool transfers;   /* it reads, writes or polls, as for one connection; epoll does not count */
    uintptr_t pc, sp; /* of a thread that waits in the kernel; else, or if /proc is closed, 0 */
    uintptr_t futex;  /* the one that it waits on, or 0 */
};

struct thread_status procfs_status(pid_t tid);

/* Empty if the thread has ended. */
void procfs_name(pid_t tid, char name[PROCFS_NAME_SIZE]);

/* False if /proc does not say. */
bool procfs_blocked_signals(pid_t tid, sigset_t *);

/* How long the thread has waited for a CPU, not counting a wait under way. 0 if unknown. */
int64_t procfs_queued_ns(pid_t tid);
