/* Built-in functions that carry the place of a submission to the pool thread that does the work.
 * They add no Python frame, so tracebacks stay as they were. */
#pragma once

#include "cpython/cpython.h"

/* caller() gives bytes: the stack above the function that calls it, with its labels. A thread that
 * is already working for a caller passes that one on. None unless pools are being followed. */
PyObject *submissions_caller(PyObject *self, PyObject *const *arguments, Py_ssize_t count);

/* working_for(caller, function) gives a callable that runs `function` on behalf of `caller`. */
PyObject *submissions_working_for(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
