/* Finding the interpreter's per-thread state, and the few calls that we make into it. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

/* Called on a Python thread, without the GIL. NULL, or why this interpreter cannot be read. */
const char *pystate_prepare(void);

/* Signal context. The calling thread's state, or 0 if it has none or Python is shutting down. */
uintptr_t pystate_current(void);

/* For the child's fork handler. */
void pystate_after_fork(void);

/* The thread that a PyThreadState belongs to. It must be a copy, or sure to stay alive. */
pid_t pystate_tid_of_readable(const void *state);

/* The rest reads other threads, by kernel copy. */

/* The thread that a state belongs to, or 0. */
pid_t pystate_tid(uintptr_t state);

/* A hash of the newest part of its data stack, which changes whenever the thread runs Python. */
uint64_t pystate_fingerprint(uintptr_t state);

/* Calls `visit` for each thread state of the main interpreter. */
void pystate_each(void (*visit)(uintptr_t state, pid_t tid));

/* It needs the GIL. Gives the first state after `state`, or from the start if that is 0, whose
 * field at `offset` holds an object. That state stays alive until the GIL is released. 0 at the
 * end. */
uintptr_t pystate_next_holding(uintptr_t state, size_t offset);

/* Whether a futex at this address is part of the GIL. */
bool pystate_is_gil(uintptr_t address);

/* The state of the thread that holds the GIL, or held it last; 0 if unknown. */
uintptr_t pystate_gil_holder(void);

/* The thread that holds it now; 0 if none does, and -1 if there is no GIL. */
pid_t pystate_gil_owner(void);

/* An address inside the eval loop. */
uintptr_t pystate_eval_address(void);

/* Take the GIL and call `callable(argument)`: as a guest on a thread of ours, or on the host's. */
void pystate_call(uintptr_t callable, unsigned argument, bool as_guest);

/* Release the GIL if this thread holds it; and undo that. */
uintptr_t pystate_release_gil(void);
void pystate_restore_gil(uintptr_t released);

bool pystate_on_main_thread(void);

/* Have the main thread call `function` before its next bytecode. */
bool pystate_call_soon(int (*function)(void *));

/* Have `function` called when the interpreter has been finalized. */
void pystate_at_exit(void (*function)(void));
