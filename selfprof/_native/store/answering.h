/* Gives a snapshot to another process of the same user, whatever the interpreter is doing.
 *
 * In a private directory, the file PID.bell holds one word. A thread of ours sleeps on that word as
 * a shared futex, which takes neither a descriptor nor a signal. Whoever asks changes the word and
 * wakes the thread, which then writes PID.threads and has Python write what only Python knows.
 *
 * Only the kernel touches the mapping, so a file that is cut short cannot cause SIGBUS. */
#pragma once

#include "base/records.h"

/* Whether sp_answer_in has named a directory. */
bool answering_is_wanted(void);

/* The thread's job. */
void answering_run(uint32_t turn);

/* Needs `work_lock`. A child must not answer under its parent's name. */
void answering_forget(void);
