/* Lets our Python code run without the host noticing. All of it needs the GIL.
 *
 * Our allocations count toward the host's next garbage collection, which would run the host's
 * finalizers on our thread, or while we hold our locks. So while a guest runs, the count of young
 * objects stands far below zero. Unlike gc.disable(), the host can neither see that in
 * gc.isenabled() nor undo it. It is only a debt: if the guest blocks, collections resume once the
 * host has allocated that much. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct _object PyObject;

/* Finds the collector's count. `after_collection` is a built-in that calls guest_renew. */
void guest_prepare(PyObject *after_collection);

/* False if collections cannot be held off in this interpreter. */
bool guest_is_guarded(void);

/* Call `function` on a thread of ours: without collections, and unseen by tracers and profilers. */
PyObject *guest_call(PyObject *function, PyObject *const *arguments, size_t count);

/* Call it on a thread of the host: without collections, and with the host's signal handlers put
 * off until it has returned. One of those may then raise. */
PyObject *guest_call_uninterrupted(PyObject *function, PyObject *arguments);

/* For a guest: call a C function that waits without the GIL, while collections go on as usual. */
PyObject *guest_wait(PyObject *function, PyObject *arguments);

/* A collection zeroes the count, and a free-threaded build keeps one of its own for each thread. */
void guest_renew(void);

/* Empty a list of the host's objects. Those that nobody else holds die on the main thread. */
void guest_let_go(PyObject *list);

/* Needs no GIL. */
void guest_after_fork(void);
