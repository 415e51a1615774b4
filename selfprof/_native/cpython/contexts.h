/* What the other threads are working for. It needs the GIL. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct _object PyObject;

/* False on a free-threaded build, where tasks are not read either. This one needs no GIL. */
bool contexts_can_be_read(void);

/* thread_values(variable) lists (thread id, value, innermost frame or None) for each thread in
 * whose current context the ContextVar is set. Without a GIL, the list is empty. */
PyObject *contexts_thread_values(PyObject *self, PyObject *const *arguments, ssize_t count);
