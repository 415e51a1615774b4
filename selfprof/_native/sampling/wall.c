#include "sampling/wall.h"

#include <unistd.h>

#include "cpython/pystate.h"
#include "sampling/kernel.h"
#include "sampling/own_threads.h"
#include "sampling/threads.h"
#include "sampling/waits.h"
#include "sampling/wall_account.h"
#include "store/codes.h"
#include "store/drain.h"
#include "store/parked.h"
#include "store/pools.h"

enum {
    COST_SHARE = 25,    /* reading stacks takes at most one part in this many of the time */
    IDLE_AFTER = 8,     /* looks that found the clock standing still */
    IDLE_PER_LOOK = 64, /* beyond this many, idle threads take turns */
    WORK_SHARE = 20,    /* a thread is at work if it runs for one part in this many of the time */
};

#define GVISOR_READ (2 * MILLISECOND) /* what a stack is taken to cost where no clock can tell */
#define MIN_PAUSE MILLISECOND
#define MAX_PAUSE (100 * MILLISECOND)
#define LONG_WAIT (100 * MILLISECOND)
#define LONG_MAIN_WAIT (20 * MILLISECOND) /* the main thread often runs an event loop */
/* When many threads are idle, their waits are reported only once they add up to this. */
#define IDLE_REPORT (800 * MILLISECOND)

/* A process that has done no work for a while is looked at seldom: it dozes. */
#define DOZE_AFTER (2 * SECOND)
#define ENDLESS_WAIT (10 * SECOND) /* from then on, a wait that is not parked is no work either */
#define ROUSABLE_PAUSE (500 * MILLISECOND) /* of a doze that the next request will end */

/* The CPU time that reading stacks may take. A debt is forgiven: to pay off that of one slow read,
 * or of reading every thread at a flush, we would be blind for seconds. */
struct budget {
    int64_t share, most_ns; /* it grows by one part in `share` of the time, up to `most_ns` */
    int64_t left_ns;
};

#define MAX_DEBT MILLISECOND

static struct budget for_any_wait = {.most_ns = 60 * MILLISECOND}; /* see usual_share */

/* For waits that have lasted LONG_WAIT unread. A thousand threads may begin one at once. */
static struct budget for_long_waits = {.share = 100, .most_ns = 400 * MILLISECOND};

static struct budget for_holders = {.share = 200, .most_ns = 20 * MILLISECOND};

static struct account accounts[MAX_THREADS];
static struct stack *stack;
static pid_t main_tid;
static int64_t look_time_ns;
static uint64_t endings_seen;
static bool searched;     /* during this look */
static size_t idle_count; /* at the last look */

static int64_t work_ns; /* when a look last found the process at work */

/* The host's threads use these without the lock. */
static bool wakes_exporter, dozes, request_began;
static int64_t roused_ns; /* when a request last ended a doze */

void sp_wake_exporter_on_activity(void) {
    __atomic_store_n(&wakes_exporter, true, __ATOMIC_SEQ_CST);
}

static void note_activity(void) {
    __atomic_fetch_add(&counters.activity, 1, __ATOMIC_SEQ_CST);
    if (__atomic_exchange_n(&wakes_exporter, false, __ATOMIC_SEQ_CST))
        sp_wake_exporter(0);
}

void wall_rouse(void) {
    __atomic_store_n(&has_requests, true, __ATOMIC_RELAXED);
    __atomic_store_n(&request_began, true, __ATOMIC_SEQ_CST);
    if (__atomic_exchange_n(&dozes, false, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&roused_ns, clock_ns(CLOCK_MONOTONIC), __ATOMIC_SEQ_CST);
        own_threads_ask_for_look();
    }
}

bool wall_was_roused(void) {
    return __atomic_load_n(&roused_ns, __ATOMIC_SEQ_CST) > work_ns;
}

/* 0.4% of a core at 100 Hz. Whoever asks for more samples gets more, up to 4%. */
static int64_t usual_share(void) {
    int64_t share = kernel_traits()->is_gvisor ? 0 : config.period / (MILLISECOND / 25);
    return share < COST_SHARE ? COST_SHARE : share > 250 ? 250 : share;
}

static void refill(struct budget *budget, int64_t elapsed_ns) {
    budget->left_ns += elapsed_ns / budget->share;
    budget->left_ns = budget->left_ns < budget->most_ns ? budget->left_ns : budget->most_ns;
}

static void charge(struct budget *budget, int64_t began_cpu_ns) {
    budget->left_ns -=
        kernel_traits()->is_gvisor ? GVISOR_READ : clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_cpu_ns;
    int64_t floor_ns = kernel_traits()->is_gvisor ? -GVISOR_READ : -MAX_DEBT;
    budget->left_ns = budget->left_ns > floor_ns ? budget->left_ns : floor_ns;
}

/* Searching reads every thread's state, and many threads never have one: so try ever less often. */
static void find_python_state(struct account *account, struct thread *thread) {
    if (thread->python_state && pystate_tid(thread->python_state) == thread->tid)
        return;
    thread->python_state = 0;
    if (!searched && account->time_ns >= account->next_search_ns) {
        searched = true;
        threads_find_python_states();
        account->search_pause_ns += account->search_pause_ns < SECOND ? 20 * MILLISECOND : 0;
        account->next_search_ns = account->time_ns + account->search_pause_ns;
    }
}

static void find_wait(struct account *account, struct thread *thread, struct budget *budget) {
    int64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    find_python_state(account, thread);
    /* Our own wake-up pushes threads aside, and that is not worth reading a stack for. */
    bool even_if_runnable = account->owed_ns > config.period / 2;
    struct sample_record *wait =
        waits_read(stack, thread, account->cpu_ns, &account->fingerprint, even_if_runnable);
    if (wait) {
        account_begin_wait(account, wait, budget == &for_long_waits);
        account->code_generation = codes_generation();
        account->stands = wait->state == STATE_BLOCKED;
        if (__atomic_load_n(&dozes, __ATOMIC_RELAXED))
            account_report(account); /* which tells whether it is parked */
    }
    charge(budget, began);
}

/* A lock's holder moves on while the thread that waits for it stands still. */
static void follow_holder(struct account *account) {
    int64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct sample_record *wait = account->wait, now = *wait;
    waits_find_lock_holder(stack, &now);
    if (now.holder_tid != wait->holder_tid || now.holder.key != wait->holder.key) {
        account_report(account);
        wait->holder_tid = now.holder_tid;
        wait->holder = now.holder;
    }
    charge(&for_holders, began);
}

/* Until the request that ended a doze, each thread was where it had been. */
static void credit_doze(struct account *account, int64_t last_look_ns) {
    if (account->wait && account->wait->state == STATE_BLOCKED)
        account_credit(account, __atomic_load_n(&roused_ns, __ATOMIC_SEQ_CST) - last_look_ns);
}

static void look_at_thread(struct account *account, struct thread *thread, bool at_any_cost) {
    int64_t cpu_ns = clock_ns(thread_clock(thread->tid, CLOCK_EXACT));
    int64_t now = clock_ns(CLOCK_MONOTONIC), before = account->time_ns;
    int64_t used_ns = cpu_ns - account->cpu_ns;
    if (cpu_ns < 0)
        return;
    bool ran = used_ns || waits_fingerprint(thread) != account->fingerprint;
    if (ran && account->is_missed)
        account_settle(account);
    if (ran) {
        note_activity();
        account->moved_ns = now;
    }
    account_advance(account, now, cpu_ns);
    account->stands &= !ran && account->code_generation == codes_generation();
    account->still_looks = account->stands ? account->still_looks + 1 : 0;
    bool is_long =
        now - account->moved_ns >= (thread->tid == main_tid ? LONG_MAIN_WAIT : LONG_WAIT);
    bool may_be_running = kernel_traits()->is_gvisor && used_ns;
    if (account->stands) {
        if (account->wait->lock.kind && for_holders.left_ns > 0)
            follow_holder(account);
        account_credit(account, account->owed_ns);
        account->is_long |= is_long;
    } else {
        credit_doze(account, before);
        if (is_long && (for_long_waits.left_ns > 0 || at_any_cost))
            find_wait(account, thread, &for_long_waits);
        else if ((for_any_wait.left_ns > 0 && !may_be_running) || at_any_cost)
            find_wait(account, thread, &for_any_wait);
        else
            account->is_missed |= is_long;
    }
    bool waits_at_work = !account->is_parked && now - account->moved_ns < ENDLESS_WAIT;
    if (waits_at_work || (used_ns > MILLISECOND && used_ns * WORK_SHARE > now - before))
        work_ns = now;
}

/* A thread that began since the last look has been waiting for some of the time since. */
static void begin_at(struct account *account, int64_t time_ns, int64_t cpu_ns) {
    account->time_ns = account->moved_ns = time_ns;
    account->cpu_ns = cpu_ns;
}

/* It needs `threads_lock`. A thread may have come and gone between two looks. */
static void close_ended_accounts(void) {
    uint64_t endings = threads_endings();
    if (endings - endings_seen > MAX_THREADS)
        endings_seen = endings - MAX_THREADS;
    while (endings_seen < endings) {
        const struct ending *ending = threads_ending(endings_seen++);
        struct account unseen = {.tid = ending->tid}, *account = &accounts[ending->slot];
        if (account->serial != ending->serial)
            begin_at(account = &unseen, ending->entered_ns, ending->entered_cpu_ns);
        if (ending->cpu_ns >= 0)
            account_advance(account, ending->time_ns, ending->cpu_ns);
        account_settle(account);
        account_open(account, NULL);
    }
}

static void look_at_slot(size_t slot, bool settle) {
    struct account *account = &accounts[slot];
    pthread_mutex_lock(&threads_lock);
    close_ended_accounts();
    struct thread *thread = threads_at(slot);
    if (thread && account->serial != thread->serial) {
        account_open(account, thread);
        begin_at(account, thread->entered_ns, thread->entered_cpu_ns);
    }
    if (thread)
        look_at_thread(account, thread,
                       settle && (account->stands || account->is_missed || !account->wait));
    pthread_mutex_unlock(&threads_lock);
}

static void begin_look(void) {
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    refill(&for_any_wait, now - look_time_ns);
    refill(&for_long_waits, now - look_time_ns);
    refill(&for_holders, now - look_time_ns);
    look_time_ns = now;
    searched = false;
}

static int64_t choose_pause(bool all_take_turns) {
    int64_t pause = config.period < MIN_PAUSE ? MIN_PAUSE : config.period;
    bool is_quiet = look_time_ns - work_ns > DOZE_AFTER;
    __atomic_store_n(&dozes, is_quiet, __ATOMIC_SEQ_CST);
    /* A request that began before that store has asked for no look. */
    is_quiet &= !__atomic_load_n(&request_began, __ATOMIC_SEQ_CST);
    if (is_quiet && __atomic_load_n(&has_requests, __ATOMIC_RELAXED) &&
        look_time_ns - drain_last_suspended_request_ns() > DOZE_AFTER)
        return ROUSABLE_PAUSE;
    pause *= is_quiet ? 10 : for_any_wait.left_ns <= 0 ? 3 : all_take_turns ? 2 : 1;
    return pause < MAX_PAUSE ? pause : MAX_PAUSE;
}

int64_t wall_look(void) {
    static uint64_t looks;
    static bool dozed;
    size_t end = threads_end(), turns = dozed ? 1 : 1 + idle_count / IDLE_PER_LOOK;
    uint64_t random = hash_mix(hash_mix(0, ++looks), 0);
    bool any_active = false;
    bool has_work =
        __atomic_exchange_n(&request_began, false, __ATOMIC_SEQ_CST) || wall_was_roused();
    begin_look();
    work_ns = has_work ? look_time_ns : work_ns;
    idle_count = 0;
    for (size_t i = 0; stack && i < end; i++) {
        /* The start varies, so that no thread is always last in line for the budget. */
        size_t slot = (i + random % end) % end;
        bool is_idle = accounts[slot].still_looks >= IDLE_AFTER;
        idle_count += is_idle;
        any_active |= !is_idle && accounts[slot].serial;
        if (!is_idle || (slot + looks) % turns == 0)
            look_at_slot(slot, false);
    }
    int64_t pause = choose_pause(turns > 1 && !any_active);
    dozed = look_time_ns - work_ns > DOZE_AFTER;
    /* The pause varies too, so that looks stay out of step with any loop of the program's. */
    return pause - pause / 4 + (int64_t)(random >> 32) % (pause / 2);
}

static void look_at_possible_caller(uintptr_t state, pid_t tid) {
    struct thread *thread = threads_find(tid);
    int64_t cpu_ns = clock_ns(thread_clock(tid, CLOCK_EXACT));
    if (!thread || cpu_ns < 0)
        return;
    thread->python_state = state;
    uint64_t fingerprint = waits_fingerprint(thread);
    int64_t progress = cpu_ns ^ (int64_t)(fingerprint >> 1);
    if (pools_extend_wait(tid, progress))
        return;
    struct sample_record *wait = waits_read(stack, thread, cpu_ns, &fingerprint, true);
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
        struct account *account = &accounts[slot];
        bool can_wait = idle_count > IDLE_PER_LOOK && account->still_looks >= IDLE_AFTER;
        if (settle) {
            look_at_slot(slot, true);
            account_settle(account);
        } else if (!can_wait || account->wait->wall_ns > IDLE_REPORT) {
            account_report(account);
        }
    }
}

void wall_begin(void) {
    if (!stack)
        stack = stack_allocate(1);
    pthread_mutex_lock(&threads_lock);
    main_tid = getpid();
    endings_seen = threads_endings();
    for (size_t slot = 0; slot < MAX_THREADS; slot++)
        if (slot < threads_end() || accounts[slot].serial)
            account_open(&accounts[slot], threads_at(slot));
    pthread_mutex_unlock(&threads_lock);
    for_any_wait.share = usual_share();
    for_any_wait.left_ns = for_any_wait.most_ns;
    for_long_waits.left_ns = for_long_waits.most_ns;
    begin_look();
    work_ns = look_time_ns;
    __atomic_store_n(&dozes, false, __ATOMIC_SEQ_CST);
}
