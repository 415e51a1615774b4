/* It is no cffi function, because each call of those gives up the GIL. At the end of every request,
 * that would hand the processor to another thread and so change the host's latencies. */
#include "cpython/cpython.h"

#include "base/ring.h"
#include "cpython/post.h"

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

void sp_make_post(uintptr_t list) {
    static PyMethodDef definition = {"post", (PyCFunction)(void (*)(void))post, METH_FASTCALL,
                                     NULL};
    PyGILState_STATE held = PyGILState_Ensure();
    PyObject *function = PyCFunction_NewEx(&definition, NULL, NULL);
    if (!function || PyList_Append((PyObject *)list, function) < 0)
        PyErr_Clear();
    Py_DecRef(function);
    PyGILState_Release(held);
}
