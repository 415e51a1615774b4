/* One thread's time off the CPU. All of it needs `work_lock`.
 *
 * That time is known exactly, from the thread's CPU clock. It is owed until a look finds the thread
 * waiting, and then goes to the stack that it waits in. The rows of a thread's waits follow each
 * other without overlap: each covers the span that ends at its time, so a reader can clip it. */
#pragma once

#include "sampling/thread.h"

struct account {
    uint64_t serial; /* of the thread; 0 while there is none */
    pid_t tid;
    int64_t time_ns, cpu_ns; /* at the last look */
    int64_t owed_ns;
    int64_t queued_ns; /* the kernel's count of its waiting for a CPU, when that was last paid */

    struct sample_record *wait; /* where it was last seen waiting, with the time not yet reported */
    struct sample_record *brief; /* the last one before it that was not long, or NULL */
    bool is_long;
    int64_t moved_ns; /* the last look that found that the thread had run */
    bool is_parked;   /* when a blocked wait was last reported */
    bool is_missed;   /* it has since been in another long wait, which there was no time to read */

    /* For wall.c. */
    bool stands; /* the thread has not run since its wait was read */
    unsigned still_looks;
    uint64_t code_generation, fingerprint;
    int64_t next_search_ns, search_pause_ns; /* for its Python state */
};

/* Add to what is owed, from new readings of the two clocks. */
void account_advance(struct account *, int64_t time_ns, int64_t cpu_ns);

/* Give the oldest part of what is owed to the present wait. */
void account_credit(struct account *, int64_t ns);

/* Give what is owed to a wait that has just been read, which the account will free. One that was
 * read because it `is_long` is no fair sample of what went before, and gets only its own time. */
void account_begin_wait(struct account *, struct sample_record *wait, bool is_long);

/* Add the present wait's time to the store. */
void account_report(struct account *);

/* Leave nothing owed. */
void account_settle(struct account *);

/* Start afresh, from now. The thread may be NULL. */
void account_open(struct account *, const struct thread *);
