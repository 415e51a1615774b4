#include "sampling/wall_account.h"

#include <stdlib.h>

#include "base/procfs.h"
#include "sampling/kernel.h"
#include "store/drain.h"

#define BRIEF_STANDS_FOR (2 * SECOND)  /* soon after that, its request is forgotten */
#define LEAST_QUEUED (MILLISECOND / 2) /* a smaller debt is not worth asking /proc about */

void account_advance(struct account *account, int64_t time_ns, int64_t cpu_ns) {
    account->owed_ns += time_ns - account->time_ns - (cpu_ns - account->cpu_ns);
    account->time_ns = time_ns;
    account->cpu_ns = cpu_ns;
}

static void credit(struct account *account, struct sample_record *wait, int64_t ns) {
    if (ns <= 0)
        return;
    account->owed_ns -= ns;
    wait->wall_ns += ns;
    wait->time_ns = account->time_ns - account->owed_ns;
}

void account_credit(struct account *account, int64_t ns) {
    credit(account, account->wait, ns < account->owed_ns ? ns : account->owed_ns);
}

void account_report(struct account *account) {
    struct sample_record *wait = account->wait;
    if (!wait || wait->wall_ns <= 0)
        return;
    drain_ring(); /* it holds the descriptions of the wait's code */
    bool is_parked = drain_wait(wait);
    account->is_parked = wait->state == STATE_BLOCKED ? is_parked : account->is_parked;
    wait->wall_ns = 0;
    wait->count = 0;
}

static void report_unsampled(struct account *account, enum state state, int64_t ns) {
    struct {
        struct sample_record header;
        struct frame frame;
    } unseen = {{.tid = (uint32_t)account->tid, .state = state, .frame_count = 1},
                marker_frame(MARKER_UNSAMPLED)};
    if (ns <= 0)
        return;
    credit(account, &unseen.header, ns);
    drain_ring(); /* it may hold the thread's name */
    drain_wait(&unseen.header);
}

/* Reports time in the queue for a CPU, under the present wait's stack. That wait's own time must
 * have been reported. */
static void report_runnable(struct account *account, int64_t ns) {
    struct sample_record *wait = account->wait, seen = *wait;
    wait->state = STATE_RUNNABLE;
    wait->count = wait->holder_tid = 0;
    wait->holder.key = 0;
    account_credit(account, ns);
    account_report(account);
    *wait = seen;
}

static int64_t queued_ns_of(pid_t tid) {
    return kernel_traits()->is_gvisor ? 0 : procfs_queued_ns(tid);
}

/* The part of what is owed that the kernel counted as waiting for a CPU. */
static int64_t take_queued_ns(struct account *account) {
    int64_t total = account->owed_ns >= LEAST_QUEUED ? queued_ns_of(account->tid) : 0;
    int64_t queued = total - account->queued_ns;
    if (queued <= 0)
        return 0;
    account->queued_ns = total;
    return queued < account->owed_ns ? queued : account->owed_ns;
}

static void end_wait(struct account *account) {
    account_report(account);
    if (account->wait && !account->is_long && account->wait->state != STATE_RUNNABLE) {
        free(account->brief);
        account->brief = account->wait;
    } else {
        free(account->wait);
    }
}

static void report_as_brief(struct account *account, int64_t ns) {
    struct sample_record *brief = account->brief;
    if (!brief || ns <= 0 || account->time_ns - brief->time_ns > BRIEF_STANDS_FOR)
        return;
    int64_t seen_ns = brief->time_ns;
    brief->step = 0; /* that callback is over, and this must not make a stall of it */
    credit(account, brief, ns);
    drain_wait(brief);
    brief->wall_ns = 0;
    brief->time_ns = seen_ns;
}

void account_begin_wait(struct account *account, struct sample_record *wait, bool is_long) {
    /* The kernel counts a wait for a CPU only once it is over, which was after we had seen it. */
    if (account->wait && account->wait->state == STATE_RUNNABLE && wait->state != STATE_RUNNABLE)
        account_credit(account, take_queued_ns(account));
    end_wait(account);
    account->wait = wait;
    account->is_long = is_long;
    account->is_missed = false;
    int64_t queued = take_queued_ns(account);
    if (wait->state == STATE_RUNNABLE) {
        /* Our own wake-up pushes threads aside, so this gets only what the kernel counted. */
        account_credit(account, account->queued_ns > 0 ? queued : account->owed_ns);
    } else {
        report_runnable(account, queued);
        if (is_long)
            report_as_brief(account, account->owed_ns - (account->time_ns - account->moved_ns));
        account_credit(account, account->owed_ns);
    }
}

/* What is owed was spent at the end of the last wait, or in short waits that it must stand for. */
void account_settle(struct account *account) {
    account_report(account);
    if (account->wait && !account->stands)
        account->wait->step = 0; /* its callback may be over */
    int64_t queued = take_queued_ns(account);
    if (account->wait)
        report_runnable(account, queued);
    else
        report_unsampled(account, STATE_RUNNABLE, queued);
    if (account->wait && !account->is_missed)
        account_credit(account, account->owed_ns);
    else
        report_unsampled(account, STATE_BLOCKED, account->owed_ns);
    account_report(account);
    account->is_missed = false;
}

void account_open(struct account *account, const struct thread *thread) {
    free(account->wait);
    free(account->brief);
    *account = (struct account){0};
    if (!thread)
        return;
    account->serial = thread->serial;
    account->tid = thread->tid;
    account->cpu_ns = clock_ns(thread_clock(thread->tid, CLOCK_EXACT));
    account->time_ns = account->moved_ns = clock_ns(CLOCK_MONOTONIC);
    account->queued_ns = queued_ns_of(thread->tid);
}
