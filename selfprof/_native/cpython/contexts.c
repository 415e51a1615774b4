#include "cpython/cpython.h"

#include "cpython/contexts.h"
#include "cpython/pystate.h"

bool contexts_can_be_read(void) {
#ifdef Py_GIL_DISABLED
    return false;
#else
    return true;
#endif
}

/* No Python code may run during the walk, since that could release the GIL. */
PyObject *contexts_thread_values(PyObject *self, PyObject *const *arguments, ssize_t count) {
    (void)self;
    if (count != 1 || !PyContextVar_CheckExact(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "thread_values() takes a ContextVar");
    PyObject *found = PyList_New(0);
#ifndef Py_GIL_DISABLED
    int could_collect = PyGC_Disable();
    uintptr_t address = 0;
    while (found && (address = pystate_next_holding(address, offsetof(PyThreadState, context)))) {
        PyThreadState *state = (PyThreadState *)address;
        if (PySequence_Contains(state->context, arguments[0]) != 1)
            continue;
        PyObject *value = PyObject_GetItem(state->context, arguments[0]);
        PyObject *frame = (PyObject *)PyThreadState_GetFrame(state);
        PyObject *item =
            Py_BuildValue("iOO", pystate_tid_of_readable(state), value, frame ?: Py_None);
        if (!item || PyList_Append(found, item) < 0)
            Py_CLEAR(found);
        Py_DecRef(value);
        Py_DecRef(frame);
        Py_DecRef(item);
    }
    if (could_collect)
        PyGC_Enable();
#endif
    return found;
}
