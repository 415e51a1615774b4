/* A seccomp filter may kill the process for a system call that it does not like. */
#pragma once

#include <stdbool.h>

/* Zero without seccomp; otherwise a number that rises when a filter is added. */
int sandbox_strictness(void);

/* Whether the calling thread would live through `attempt(argument)`, which may only make system
 * calls. Under a filter, a disposable child process finds out. Not for signal context. */
bool sandbox_survives(int (*attempt)(const void *), const void *argument);
