/* A seccomp filter may kill the process for a system call that it does not like. */
#pragma once

#include <stdbool.h>

/* What is known of one kind of attempt. It starts zeroed. */
struct trial {
    int strictness;
    bool fatal;
};

/* Whether the calling thread would live through `attempt(argument)`, which may only make system
 * calls. Under a filter, a disposable child process finds out. That copies the process, so it is
 * repeated only under a new filter. Not for signal context. */
bool sandbox_survives(struct trial *, int (*attempt)(const void *), const void *argument);
