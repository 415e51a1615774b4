/* Each call through cffi gives up the GIL. At the end of every request, that would hand the
 * processor to another thread, and so change the host's latencies. */
#include "cpython/cpython.h"

#include "base/ring.h"
#include "cpython/with_gil.h"
#include "cpython/contexts.h"
#include "cpython/guest.h"
#include "cpython/submissions.h"
#include "sampling/wall.h"

enum {
    MAX_POST_BYTES = 96 << 10
};

static bool is_allowed;

void post_allow(bool allowed) {
    __atomic_store_n(&is_allowed, allowed, __ATOMIC_RELEASE);
}

static PyObject *post(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    (void)self;
    if (argument_count != 3 || !PyBytes_Check(arguments[2]))
        return PyErr_Format(PyExc_TypeError, "post() takes a kind, a number and bytes");
    struct post_record header = {
        .kind = (uint32_t)PyLong_AsLong(arguments[0]),
        .number = PyLong_AsUnsignedLongLong(arguments[1]),
        .size = (uint32_t)PyBytes_Size(arguments[2]),
    };
    if (PyErr_Occurred())
        return NULL;
    size_t size = sizeof header + header.size;
    if (!__atomic_load_n(&is_allowed, __ATOMIC_ACQUIRE))
        Py_RETURN_NONE;
    struct post_record *record = size <= MAX_POST_BYTES ? ring_reserve(&sample_ring, size) : NULL;
    if (record) {
        *record = header;
        memcpy(record + 1, PyBytes_AsString(arguments[2]), header.size);
        ring_commit(record, size, RECORD_POST);
    } else {
        count(&counters.lost_posts, 1);
    }
    Py_RETURN_NONE;
}

static bool is_call(PyObject *const *arguments, Py_ssize_t argument_count) {
    if (argument_count == 2 && PyTuple_Check(arguments[1]))
        return true;
    PyErr_SetString(PyExc_TypeError, "expected a function and a tuple of arguments");
    return false;
}

static PyObject *as_guest(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    (void)self;
    if (argument_count < 1)
        return PyErr_Format(PyExc_TypeError, "as_guest() takes a function and its arguments");
    return guest_call(arguments[0], arguments + 1, (size_t)argument_count - 1);
}

static PyObject *uninterrupted(PyObject *self, PyObject *const *arguments,
                               Py_ssize_t argument_count) {
    (void)self;
    return is_call(arguments, argument_count) ? guest_call_uninterrupted(arguments[0], arguments[1])
                                              : NULL;
}

static PyObject *wait_as_guest(PyObject *self, PyObject *const *arguments,
                               Py_ssize_t argument_count) {
    (void)self;
    return is_call(arguments, argument_count) ? guest_wait(arguments[0], arguments[1]) : NULL;
}

/* It takes any arguments, so that it can be one of gc.callbacks. */
static PyObject *renew(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    (void)self, (void)arguments, (void)argument_count;
    guest_renew();
    Py_RETURN_NONE;
}

static PyObject *let_go(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    (void)self;
    if (argument_count != 1 || !PyList_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "let_go() takes a list");
    guest_let_go(arguments[0]);
    Py_RETURN_NONE;
}

static PyObject *rouse(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    (void)self, (void)arguments, (void)argument_count;
    wall_rouse();
    Py_RETURN_NONE;
}

#define BUILTIN(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL}

void sp_make_builtins(uintptr_t address) {
    static PyMethodDef definitions[] = {
        BUILTIN("post", post),
        BUILTIN("rouse", rouse),
        BUILTIN("as_guest", as_guest),
        BUILTIN("wait", wait_as_guest),
        BUILTIN("uninterrupted", uninterrupted),
        BUILTIN("renew", renew),
        BUILTIN("let_go", let_go),
        BUILTIN("thread_values", contexts_thread_values),
        BUILTIN("caller", submissions_caller),
        BUILTIN("working_for", submissions_working_for),
    };
    PyObject *dict = (PyObject *)address;
    PyGILState_STATE held = PyGILState_Ensure();
    for (size_t i = 0; i < sizeof definitions / sizeof *definitions; i++) {
        PyObject *function = PyCFunction_NewEx(&definitions[i], NULL, NULL);
        if (!function || PyDict_SetItemString(dict, definitions[i].ml_name, function) < 0)
            PyErr_Clear();
        Py_DecRef(function);
    }
    PyObject *renewer = PyDict_GetItemString(dict, "renew");
    if (renewer && !guest_is_guarded())
        guest_prepare(renewer);
    if (PyDict_SetItemString(dict, "is_guarded", guest_is_guarded() ? Py_True : Py_False) < 0)
        PyErr_Clear();
    PyGILState_Release(held);
}
