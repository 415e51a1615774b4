#include "cpython/submissions.h"

#include "sampling/handler.h"
#include "sampling/threads.h"

static void *make_bytes(const struct stack *stack) {
    size_t size = stack_record_size(stack, 0);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (bytes) {
        void *record = memset(PyBytes_AsString(bytes), 0, size);
        stack_write(stack, 0, record);
    }
    return bytes;
}

PyObject *submissions_caller(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    (void)self, (void)arguments, (void)count;
    const struct thread *thread = config.period && config.pools ? threads_current() : NULL;
    if (thread && thread->caller)
        return PyBytes_FromStringAndSize((const char *)thread->caller,
                                         (Py_ssize_t)sample_size(thread->caller));
    PyObject *bytes = thread ? handler_look_at_caller(make_bytes) : NULL;
    if (bytes)
        return bytes;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* The thread is looked up each time, since it may have forked meanwhile. */
static void set_caller(const struct sample_record *caller) {
    struct thread *thread = threads_current();
    if (thread)
        __atomic_store_n(&thread->caller, caller, __ATOMIC_SEQ_CST);
}

/* Only the outermost call sets the caller, so that calls which greenlets interleave never leave
 * one behind that has been freed. */
static PyObject *work(PyObject *job, PyObject *arguments, PyObject *keywords) {
    const struct thread *thread = threads_current();
    bool is_outermost = thread && !thread->caller;
    Py_IncRef(job);
    if (is_outermost)
        set_caller((const void *)PyBytes_AsString(PyTuple_GetItem(job, 0)));
    PyObject *result = PyObject_Call(PyTuple_GetItem(job, 1), arguments, keywords);
    if (is_outermost)
        set_caller(NULL);
    Py_DecRef(job);
    return result;
}

PyObject *submissions_working_for(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    static PyMethodDef definition = {"work", (PyCFunction)(void (*)(void))work,
                                     METH_VARARGS | METH_KEYWORDS, NULL};
    (void)self;
    if (count != 2 || !PyBytes_Check(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "working_for() takes a caller and a function");
    PyObject *job = PyTuple_Pack(2, arguments[0], arguments[1]);
    PyObject *function = job ? PyCFunction_NewEx(&definition, job, NULL) : NULL;
    Py_DecRef(job);
    return function;
}
