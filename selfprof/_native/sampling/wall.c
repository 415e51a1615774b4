#include "sampling/wall.h"

#include <stdlib.h>

#include "base/procfs.h"
#include "cpython/pystate.h"
#include "sampling/kernel.h"
#include "sampling/own_threads.h"
#include "sampling/stack.h"
#include "sampling/threads.h"
#include "sampling/waits.h"
#include "store/drain.h"
#include "store/codes.h"
#include "store/pools.h"

enum {
    COST_SHARE = 25,    /* reading stacks may take one part in this many of the time */
    IDLE_AFTER = 8,     /* looks that found the clock standing still */
    IDLE_PER_LOOK = 64, /* beyond this many, idle threads take turns */
};

#define MAX_BUDGET (20 * MILLISECOND)
#define GVISOR_READ (2 * MILLISECOND) /* what a stack is taken to cost where no clock can tell */
#define MIN_PAUSE MILLISECOND
#define MAX_PAUSE (100 * MILLISECOND)
#define IDLE_REPORT (4 * SECOND) /* when many threads are idle, their waits go out this seldom */

struct account {
    uint64_t serial; /* of the thread; 0 while there is none */
    pid_t tid;
    int64_t time_ns, cpu_ns, queued_ns; /* at the last look */
    int64_t owed_ns, owed_queued_ns;    /* the second is part of the first */
    unsigned still_looks;

    struct sample_record *wait; /* where it was last seen waiting, with the time not yet reported */
    bool stands;                /* the thread has not run since */
    uint64_t code_generation, fingerprint;

    int64_t next_search_ns, search_pause_ns; /* for its Python state */
};

static struct account accounts[MAX_THREADS];
static struct stack *stack;
static int64_t budget_ns, budget_time_ns, look_time_ns;
static bool searched;     /* during this look */
static size_t idle_count; /* at the last look */

static bool wakes_exporter;

void sp_wake_exporter_on_activity(void) {
    __atomic_store_n(&wakes_exporter, true, __ATOMIC_SEQ_CST);
}

static void note_activity(void) {
    __atomic_fetch_add(&counters.activity, 1, __ATOMIC_SEQ_CST);
    if (__atomic_exchange_n(&wakes_exporter, false, __ATOMIC_SEQ_CST))
        sp_wake_exporter(0);
}

static void report(struct sample_record *wait) {
    if (!wait || wait->wall_ns <= 0)
        return;
    drain_ring(); /* it holds the descriptions of the wait's code */
    drain_sample(wait);
    wait->wall_ns = 0;
    wait->count = 0;
}

static void credit(struct account *account, int64_t ns) {
    account->wait->wall_ns += ns;
    account->wait->time_ns = account->time_ns;
    account->owed_ns -= ns;
}

static void report_as(struct account *account, enum state state, int64_t ns) {
    struct sample_record *wait = account->wait, seen = *wait;
    wait->state = state;
    wait->count = wait->holder_tid = 0;
    wait->holder.key = 0;
    wait->wall_ns = 0;
    credit(account, ns);
    report(wait);
    *wait = seen;
}

/* What is still owed was spent in waits too short to be seen, or at the end of the last one. */
static void settle_account(struct account *account) {
    if (account->owed_ns > 0 && account->wait) {
        int64_t queued = account->owed_queued_ns;
        report_as(account, STATE_RUNNABLE, queued < account->owed_ns ? queued : account->owed_ns);
        credit(account, account->owed_ns);
    } else if (account->owed_ns > 0) {
        struct {
            struct sample_record header;
            struct frame frame;
        } unseen = {{.time_ns = account->time_ns,
                     .wall_ns = account->owed_ns,
                     .tid = (uint32_t)account->tid,
                     .state = 2 * account->owed_queued_ns > account->owed_ns ? STATE_RUNNABLE
                                                                             : STATE_BLOCKED,
                     .frame_count = 1},
                    marker_frame(MARKER_UNSAMPLED)};
        drain_sample(&unseen.header);
    }
    account->owed_ns = account->owed_queued_ns = 0;
}

static int64_t queued_ns_of(const struct thread *thread) {
    return kernel_traits()->is_gvisor ? 0 : procfs_queued_ns(thread->tid);
}

static void open_account(struct account *account, const struct thread *thread) {
    free(account->wait);
    *account = (struct account){0};
    if (!thread)
        return;
    account->serial = thread->serial;
    account->tid = thread->tid;
    account->time_ns = clock_ns(CLOCK_MONOTONIC);
    account->cpu_ns = clock_ns(thread_clock(thread->tid, CLOCK_EXACT));
    account->queued_ns = queued_ns_of(thread);
    /* A thread that began since the last look has been waiting for some of the time since. */
    if (look_time_ns) {
        account->time_ns = thread->entered_ns;
        account->cpu_ns = thread->entered_cpu_ns;
    }
}

static void note_python_state(uintptr_t state, pid_t tid) {
    struct thread *thread = threads_find(tid);
    if (thread)
        thread->python_state = state;
}

/* Searching reads every thread's state, and many threads never have one: so try ever less often. */
static void find_python_state(struct account *account, struct thread *thread) {
    if (thread->python_state && pystate_tid(thread->python_state) == thread->tid)
        return;
    thread->python_state = 0;
    if (!searched && account->time_ns >= account->next_search_ns) {
        searched = true;
        pystate_each(note_python_state);
        account->search_pause_ns += account->search_pause_ns < SECOND ? 20 * MILLISECOND : 0;
        account->next_search_ns = account->time_ns + account->search_pause_ns;
    }
}

static bool has_run(const struct account *account, const struct thread *thread, int64_t cpu_ns) {
    return cpu_ns != account->cpu_ns || waits_fingerprint(thread) != account->fingerprint;
}

static void find_wait(struct account *account, struct thread *thread) {
    find_python_state(account, thread);
    struct sample_record *wait = waits_read(stack, thread, account->cpu_ns, &account->fingerprint);
    if (!wait)
        return;
    report(account->wait);
    free(account->wait);
    account->wait = wait;
    account->code_generation = codes_generation();
    account->stands = wait->state == STATE_BLOCKED;

    /* Our own wake-up pushes threads aside, so a runnable one gets only what the kernel counted. */
    int64_t queued_ns = queued_ns_of(thread);
    account->owed_queued_ns += queued_ns - account->queued_ns;
    account->queued_ns = queued_ns;
    int64_t owed = account->owed_ns > 0 ? account->owed_ns : 0;
    int64_t queued = account->owed_queued_ns < owed ? account->owed_queued_ns : owed;
    account->owed_queued_ns = 0;
    if (wait->state == STATE_RUNNABLE) {
        credit(account, queued_ns > 0 ? queued : owed);
    } else {
        report_as(account, STATE_RUNNABLE, queued);
        credit(account, owed - queued);
    }
}

static void look_at_thread(struct account *account, struct thread *thread, bool at_any_cost) {
    int64_t cpu_ns = clock_ns(thread_clock(thread->tid, CLOCK_EXACT));
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    if (cpu_ns < 0)
        return;
    bool ran = has_run(account, thread, cpu_ns);
    bool may_be_running = kernel_traits()->is_gvisor && cpu_ns != account->cpu_ns;
    if (ran)
        note_activity();
    account->owed_ns += now - account->time_ns - (cpu_ns - account->cpu_ns);
    account->stands &= !ran && account->code_generation == codes_generation();
    account->still_looks = account->stands ? account->still_looks + 1 : 0;
    account->time_ns = now;
    account->cpu_ns = cpu_ns;
    if (account->stands) {
        credit(account, account->owed_ns);
    } else if ((budget_ns > 0 && !may_be_running) || at_any_cost) {
        int64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        find_wait(account, thread);
        budget_ns -=
            kernel_traits()->is_gvisor ? GVISOR_READ : clock_ns(CLOCK_THREAD_CPUTIME_ID) - began;
    }
}

static void look_at_slot(size_t slot, bool settle) {
    struct account *account = &accounts[slot];
    pthread_mutex_lock(&threads_lock);
    struct thread *thread = threads_at(slot);
    if (account->serial != (thread ? thread->serial : 0)) {
        settle_account(account);
        report(account->wait);
        open_account(account, thread);
    }
    if (thread)
        look_at_thread(account, thread, settle && (account->stands || !account->wait));
    pthread_mutex_unlock(&threads_lock);
}

static void begin_look(void) {
    look_time_ns = clock_ns(CLOCK_MONOTONIC);
    budget_ns += (look_time_ns - budget_time_ns) / COST_SHARE;
    budget_ns = budget_ns < MAX_BUDGET ? budget_ns : MAX_BUDGET;
    budget_time_ns = look_time_ns;
    searched = false;
}

int64_t wall_look(void) {
    static uint64_t looks;
    size_t end = threads_end(), turns = 1 + idle_count / IDLE_PER_LOOK;
    uint64_t random = hash_mix(hash_mix(0, ++looks), 0);
    bool any_active = false;
    begin_look();
    idle_count = 0;
    for (size_t i = 0; stack && i < end; i++) {
        size_t slot =
            (i + random % end) % end; /* no thread is always last in line for the budget */
        bool is_idle = accounts[slot].still_looks >= IDLE_AFTER;
        idle_count += is_idle;
        any_active |= !is_idle && accounts[slot].serial;
        if (!is_idle || (slot + looks) % turns == 0)
            look_at_slot(slot, false);
    }
    int64_t pause = config.period < MIN_PAUSE ? MIN_PAUSE : config.period;
    pause *= turns > 1 && !any_active ? 2 : 1;
    pause = pause < MAX_PAUSE ? pause : MAX_PAUSE;
    return pause - pause / 4 +
           (int64_t)(random >> 32) % (pause / 2); /* out of step with any loop */
}

static void look_at_possible_caller(uintptr_t state, pid_t tid) {
    struct thread *thread = threads_find(tid);
    int64_t cpu_ns = clock_ns(thread_clock(tid, CLOCK_EXACT));
    if (!thread || cpu_ns < 0)
        return;
    thread->python_state = state;
    uint64_t fingerprint = waits_fingerprint(thread);
    int64_t progress = cpu_ns ^ (int64_t)(fingerprint >> 1);
    struct sample_record *wait =
        pools_extend_wait(tid, progress) ? NULL : waits_read(stack, thread, cpu_ns, &fingerprint);
    if (!wait)
        return;
    drain_ring(); /* it holds the descriptions of the wait's code */
    pools_note_wait(wait, progress);
}

int64_t wall_look_for_callers(void) {
    int64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    if (stack || (stack = stack_allocate(1))) {
        pthread_mutex_lock(&threads_lock);
        pystate_each(look_at_possible_caller);
        pthread_mutex_unlock(&threads_lock);
    }
    int64_t pause = kernel_traits()->is_gvisor
                        ? config.period
                        : COST_SHARE * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - began);
    return pause < MIN_PAUSE ? MIN_PAUSE : pause < MAX_PAUSE ? pause : MAX_PAUSE;
}

void wall_report(bool settle) {
    begin_look();
    for (size_t slot = 0; stack && slot < threads_end(); slot++) {
        if (settle) {
            look_at_slot(slot, true);
            settle_account(&accounts[slot]);
        }
        struct sample_record *wait = accounts[slot].wait;
        bool can_wait = idle_count > IDLE_PER_LOOK && accounts[slot].still_looks >= IDLE_AFTER;
        if (wait && (settle || !can_wait || wait->wall_ns > IDLE_REPORT))
            report(wait);
    }
}

void wall_begin(void) {
    if (!stack)
        stack = stack_allocate(1);
    look_time_ns = 0;
    pthread_mutex_lock(&threads_lock);
    for (size_t slot = 0; slot < MAX_THREADS; slot++)
        if (slot < threads_end() || accounts[slot].serial)
            open_account(&accounts[slot], threads_at(slot));
    pthread_mutex_unlock(&threads_lock);
    budget_ns = MAX_BUDGET;
    begin_look();
}
