/* Points the loaded objects' references to the allocator at our hooks, and back.
 *
 * A slot is changed by compare-and-swap, between a function and the hook that calls that very
 * function. So each call ends where the loader meant it to, and a library that is bound to another
 * allocator is left alone. A slot that the loader has yet to bind gets its hook only once another
 * slot of that object shows which allocator it is bound to.
 *
 * The work is done inside dl_iterate_phdr, where no object can be unloaded. But one may be listed
 * before the loader has relocated it. The loader's last step is to protect the RELRO pages, so we
 * touch those only once they are read-only. Objects and slots that are not ready are tried again.
 */
#pragma once

#include "base/records.h"

struct hook {
    const char *name;
    void *hook;
    void *real;    /* NULL if this process has no such function */
    void *address; /* as the program sees it: `real`, or a stub that jumps there */
};

/* Finds the real functions, the first time. The first hook is malloc's. NULL, or what is wrong. */
const char *patching_prepare(struct hook *, size_t count);

/* `on_load` is called on a thread of the program that looks up a symbol, if any library has been
 * loaded since the last call. That thread does not hold the GIL then. */
void patching_begin(void (*on_load)(void));
void patching_end(void);

/* Patches what has been loaded or bound since the last time. Nearly free if nothing has. */
void patching_refresh(void);

/* A child would inherit the loader's lock, taken. The first returns false if a patcher is stuck. */
bool patching_lock_for_fork(void);
void patching_unlock_after_fork(void);

/* In the child: patch nothing more. */
void patching_after_fork(bool is_locked);
