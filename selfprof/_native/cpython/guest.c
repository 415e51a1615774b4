#include "cpython/cpython.h"

#include "cpython/guest.h"

enum {
    DEBT = 1000000, /* about a tenth of a second of a program that does nothing but allocate */
    MAX_GUESTS = 16,
    SEARCHED_BYTES = 32 << 10,
};

#ifdef Py_GIL_DISABLED

/* A collection starts on the thread whose own count of allocations reaches 512. */
static void forget_allocations(void) {
    PyThreadState *state = PyThreadState_Get();
    ((_PyThreadStateImpl *)state)->gc.alloc_count = 0;
}

void guest_prepare(PyObject *after_collection) {
    (void)after_collection;
}

bool guest_is_guarded(void) {
    return true;
}

void guest_renew(void) {
    forget_allocations();
}

static bool arrive(void) {
    forget_allocations();
    return true;
}

static bool depart(void) {
    return false;
}

void guest_after_fork(void) {
}

#else

static int *young_count, hosts_count;
static PyObject *callbacks,
    *renewer; /* gc.callbacks, and what we add to it while there are guests */
static PyThreadState *guests[MAX_GUESTS];
static size_t guest_count;

static long first_of(PyObject *gc, const char *function) {
    PyObject *numbers = PyObject_CallMethod(gc, function, NULL);
    long first =
        numbers && PyTuple_Check(numbers) ? PyLong_AsLong(PyTuple_GetItem(numbers, 0)) : -1;
    Py_DecRef(numbers);
    return first;
}

/* Whether this number moves with the count, as objects are made that no free list can serve. */
static bool is_young_count(PyObject *gc, const volatile int *candidate) {
    int before = *candidate;
    PyObject *made[8];
    for (size_t i = 0; i < 8; i++)
        made[i] = PyTuple_New(32);
    int after = *candidate;
    long told = first_of(gc, "get_count");
    for (size_t i = 0; i < 8; i++)
        Py_DecRef(made[i]);
    return after == before + 8 && labs(told - after) <= 2;
}

/* Its place moves between patch releases, but it always follows its threshold. */
void guest_prepare(PyObject *after_collection) {
    PyObject *gc = PyImport_ImportModule("gc");
    callbacks = gc ? PyObject_GetAttrString(gc, "callbacks") : NULL;
    if (callbacks && PyList_CheckExact(callbacks)) {
        int was_enabled = PyGC_Disable();
        long threshold = first_of(gc, "get_threshold");
        int *words = (int *)PyInterpreterState_Main();
        _Static_assert(sizeof(PyInterpreterState) > SEARCHED_BYTES, "the search stays inside");
        for (size_t i = 1; !young_count && i < SEARCHED_BYTES / sizeof *words; i++)
            if (words[i - 1] == threshold && is_young_count(gc, &words[i]))
                young_count = &words[i];
        if (was_enabled)
            PyGC_Enable();
    }
    renewer = Py_NewRef(after_collection);
    Py_DecRef(gc);
    PyErr_Clear();
}

bool guest_is_guarded(void) {
    return young_count != NULL;
}

void guest_renew(void) {
    if (!guest_count)
        return;
    if (*young_count >= 0) /* the host has collected, or has used up the debt */
        hosts_count = *young_count;
    *young_count = -DEBT;
#if PY_MINOR_VERSION ==                                                                            \
    12 /* there, a collection that is due starts on whichever thread runs next */
    _Py_atomic_store_relaxed(&PyInterpreterState_Main()->ceval.gc_scheduled, 0);
#endif
}

static size_t place_among_guests(void) {
    size_t place = 0;
    while (place < guest_count && guests[place] != PyThreadState_Get())
        place++;
    return place;
}

/* Returns whether this thread was not a guest before. */
static bool arrive(void) {
    if (!young_count || place_among_guests() < guest_count || guest_count == MAX_GUESTS)
        return false;
    guests[guest_count++] = PyThreadState_Get();
    guest_renew();
    if (guest_count == 1 && PyList_Append(callbacks, renewer) < 0)
        PyErr_Clear();
    return true;
}

/* Returns whether it was one. An exception that is under way stays as it is. */
static bool depart(void) {
    size_t place = place_among_guests();
    if (place == guest_count)
        return false;
    guests[place] = guests[--guest_count];
    if (guest_count)
        return true;
    for (Py_ssize_t i = PyList_Size(callbacks); i-- > 0;)
        if (PyList_GetItem(callbacks, i) == renewer)
            PyList_SetSlice(callbacks, i, i + 1, NULL);
    if (*young_count < 0)
        *young_count = hosts_count;
    return true;
}

void guest_after_fork(void) {
    if (guest_count && *young_count < 0)
        *young_count = hosts_count;
    guest_count = 0;
}

#endif

static PyObject *call_without_collections(PyObject *function, PyObject *arguments) {
    bool arrived = arrive();
    PyObject *result = PyObject_Call(function, arguments, NULL);
    if (arrived)
        depart();
    return result;
}

PyObject *guest_call(PyObject *function, PyObject *const *arguments, size_t count) {
    PyThreadState *state = PyThreadState_Get();
    PyThreadState_EnterTracing(state); /* as inside a tracer, no events are reported */
    bool arrived = arrive();
    PyObject *result = PyObject_Vectorcall(function, arguments, count, NULL);
    if (arrived)
        depart();
    PyThreadState_LeaveTracing(state);
    return result;
}

/* Python runs signal handlers only on the thread that it takes for the main one. Where the headers
 * are wrong about that field, as they may be on another patch release, it has another value. */
PyObject *guest_call_uninterrupted(PyObject *function, PyObject *arguments) {
    unsigned long self = PyThread_get_thread_ident(), *main_thread = &_PyRuntime.main_thread;
    if (*main_thread != self)
        return call_without_collections(function, arguments);
    *main_thread = 0;
    PyObject *result = call_without_collections(function, arguments);
    *main_thread = self;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyErr_CheckSignals() == 0 && Py_MakePendingCalls() == 0) {
        PyErr_Restore(type, value, traceback);
        return result;
    }
    Py_DecRef(type);
    Py_DecRef(value);
    Py_DecRef(traceback);
    Py_DecRef(result);
    return NULL;
}

PyObject *guest_wait(PyObject *function, PyObject *arguments) {
    bool was_guest = depart();
    PyObject *result = PyObject_Call(function, arguments, NULL);
    if (was_guest)
        arrive();
    return result;
}

static int drop(void *object) {
    Py_DecRef(object);
    return 0;
}

void guest_let_go(PyObject *list) {
    PyObject *orphans = PyList_New(0);
    for (Py_ssize_t i = PyList_Size(list); orphans && i-- > 0;) {
        PyObject *object = PyList_GetItem(list, i);
#ifndef Py_GIL_DISABLED /* without a GIL, the count may fall at any moment */
        if (Py_REFCNT(object) == 1)
#endif
            PyList_Append(orphans, object);
        PyList_SetSlice(list, i, i + 1, NULL);
    }
    PyErr_Clear();
    /* If Python's queue of calls is full, they are kept for good. */
    if (orphans && PyList_Size(orphans))
        Py_AddPendingCall(drop, orphans);
    else
        Py_DecRef(orphans);
}
