#include "cpython/cpython.h"

#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "cpython/guest.h"
#include "cpython/pycode.h"
#include "cpython/pystate.h"
#include "sampling/thread.h"

enum {
    MAX_THREAD_STATES = 16384
};

static uintptr_t main_interpreter;
static const volatile uintptr_t *finalizing = (uintptr_t *)&_PyRuntime._finalizing;
static uintptr_t gil; /* 0 if there is none, or it is not where the headers say */

/* CPython keeps each thread's state in a slot that stays set while the GIL is released. */
#if PYTHON_AT_LEAST(15)

static intptr_t slot_offset; /* from the thread pointer */

static uintptr_t thread_pointer(void) {
    uintptr_t pointer;
#if defined(__x86_64__)
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
    return pointer;
}

static uintptr_t read_slot(void) {
    return *(const volatile uintptr_t *)(thread_pointer() + (uintptr_t)slot_offset);
}

struct tls_block {
    const uintptr_t *words;
    size_t count;
    intptr_t offset;
};

static int match_interpreter(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct tls_block *block = argument;
    bool holds_eval = false;
    size_t tls_size = 0;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[i];
        if (header->p_type == PT_TLS)
            tls_size = header->p_memsz;
        if (header->p_type == PT_LOAD &&
            pystate_eval_address() - info->dlpi_addr - header->p_vaddr < header->p_memsz)
            holds_eval = true;
    }
    if (holds_eval && info->dlpi_tls_data)
        *block = (struct tls_block){info->dlpi_tls_data, tls_size / sizeof(uintptr_t),
                                    (intptr_t)((uintptr_t)info->dlpi_tls_data - thread_pointer())};
    return holds_eval;
}

static void *find_tls_block(void *block) {
    PyGILState_GetThisThreadState(); /* the loader reports a block only once it has been used */
    dl_iterate_phdr(match_interpreter, block);
    return NULL;
}

static const char *find_slot(uintptr_t state) {
    static bool found;
    if (found)
        return NULL;
    struct tls_block here = {0}, elsewhere = {0};
    pthread_t other;
    find_tls_block(&here);
    if (pthread_create(&other, NULL, find_tls_block, &elsewhere) != 0)
        return "a thread could not be started";
    pthread_join(other, NULL);
    if (!here.words || here.offset != elsewhere.offset)
        return "libpython was loaded with dlopen, which hides its thread states from a signal "
               "handler on Python 3.15: preload it with LD_PRELOAD";
    /* The GIL is released, so the slot that follows the GIL is empty and only ours matches. */
    for (size_t i = 0; i < here.count && !found; i++) {
        found = here.words[i] == state;
        slot_offset = here.offset + (intptr_t)(i * sizeof(uintptr_t));
    }
    return found ? NULL : "the interpreter's thread state was not found";
}

#else

static pthread_key_t slot_key;

static uintptr_t read_slot(void) {
    return (uintptr_t)pthread_getspecific(slot_key);
}

/* The key's place in _PyRuntime moves between releases. It is older than any extension's key. */
static const char *find_slot(uintptr_t state) {
    for (pthread_key_t key = 0; key < PTHREAD_KEYS_MAX; key++) {
        if ((uintptr_t)pthread_getspecific(key) == state) {
            slot_key = key;
            return NULL;
        }
    }
    return "the interpreter's thread state was not found";
}

#endif

/* Called with the GIL, so the right structure names this thread as its holder. */
static uintptr_t find_gil(PyThreadState *state) {
    uintptr_t address = 0;
#if PYTHON_AT_LEAST(12)
    memory_copy((uintptr_t)&state->interp->ceval.gil, &address, sizeof address);
#else
    address = (uintptr_t)&_PyRuntime.ceval.gil;
#endif
    uintptr_t holder = 0;
    memory_copy(address + offsetof(struct _gil_runtime_state, last_holder), &holder, sizeof holder);
    return holder == (uintptr_t)state ? address : 0;
}

/* The interpreter's own data holds the main thread's state, and is never unloaded. */
static int note_runtime_segment(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_LOAD && (uintptr_t)&_PyRuntime - start < header->p_memsz) {
            memory_set_permanent(start, start + header->p_memsz);
            return 1;
        }
    }
    return 0;
}

const char *pystate_prepare(void) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    if (!state || state->interp != PyInterpreterState_Main())
        return "subinterpreters cannot be profiled: start selfprof in the main interpreter";
    if (!main_interpreter)
        dl_iterate_phdr(note_runtime_segment, NULL);
    main_interpreter = (uintptr_t)state->interp;
#if PYTHON_AT_LEAST(13) /* it lies after a table that grows between patch releases */
    finalizing =
        (uintptr_t *)((char *)&_PyRuntime + _PyRuntime.debug_offsets.runtime_state.finalizing);
#endif
    const char *problem = find_slot((uintptr_t)state);
    if (problem)
        return problem;
    PyGILState_STATE held = PyGILState_Ensure();
    gil = find_gil(state);
    objects_prepare();
    PyGILState_Release(held);
    return NULL;
}

uintptr_t pystate_current(void) {
    /* From here on, other threads' states and data stacks are freed under their feet. */
    if (*finalizing)
        return 0;
    return read_slot();
}

static unsigned long forker; /* the ident of the thread that made this process, if we saw that */

void pystate_after_fork(void) {
    forker = (unsigned long)pthread_self();
}

/* A host that forks without Python's hooks, as uWSGI does, leaves the parent's thread id in the
 * state of the thread that forked. If we were loaded after that, it is taken to be Python's first.
 */
pid_t pystate_tid_of_readable(const void *readable) {
    const PyThreadState *state = readable;
    pid_t tid = (pid_t)state->native_thread_id;
    bool may_have_forked = forker ? state->thread_id == forker : state->id == 1;
    return may_have_forked && clock_ns(thread_clock(tid, CLOCK_EXACT)) < 0 ? getpid() : tid;
}

pid_t pystate_tid(uintptr_t address) {
    PyThreadState state;
    if (!memory_copy(address, &state, sizeof state) || (uintptr_t)state.interp != main_interpreter)
        return 0;
    /* Until it runs Python, a state may still carry the id of the thread that made it. */
    return state.datastack_chunk ? pystate_tid_of_readable(&state) : 0;
}

uint64_t pystate_fingerprint(uintptr_t address) {
    static uint64_t words[512];
    PyThreadState state;
    if (!memory_copy(address, &state, sizeof state))
        return 0;
    uintptr_t top = (uintptr_t)state.datastack_top, used = top - (uintptr_t)state.datastack_chunk;
    size_t size = used < sizeof words ? used : sizeof words;
    uint64_t hash = hash_mix(top, (uintptr_t)state.exc_info);
    if (memory_copy(top - size, words, size))
        for (size_t i = 0; i < size / sizeof *words; i++)
            hash = hash_mix(hash, words[i]);
    return hash;
}

void pystate_each(void (*visit)(uintptr_t state, pid_t tid)) {
    uintptr_t state = (uintptr_t)PyInterpreterState_ThreadHead((void *)main_interpreter);
    for (int i = 0; state && i < MAX_THREAD_STATES; i++) {
        pid_t tid = pystate_tid(state);
        if (tid)
            visit(state, tid);
        if (!memory_copy(state + offsetof(PyThreadState, next), &state, sizeof state))
            return;
    }
}

static uintptr_t state_after(struct memory *memory, uintptr_t state) {
    return state ? FIELD_OR_0(memory, PyThreadState, state, next)
                 : (uintptr_t)PyInterpreterState_ThreadHead(PyInterpreterState_Main());
}

/* A state that has been cleared may be deleted without the GIL, so any link may lead to freed
 * memory. One that is on the list and still holds an object has not been cleared. */
uintptr_t pystate_next_holding(uintptr_t state, size_t offset) {
    struct memory memory;
    memory_begin(&memory, 0, 0, false);
    memory.syscalls_left = UINT_MAX;
    for (int i = 0; i < MAX_THREAD_STATES && (state = state_after(&memory, state)); i++) {
        if (word_or_0(&memory, state + offset) &&
            FIELD_OR_0(&memory, PyThreadState, state, interp) ==
                (uintptr_t)PyInterpreterState_Main() &&
            state_after(&memory, FIELD_OR_0(&memory, PyThreadState, state, prev)) == state &&
            word_or_0(&memory, state + offset))
            return state;
    }
    return 0;
}

/* In musl, a condition's second word heads a list of its waiters. Each is a node of four words on
 * the waiter's own stack, which links on by its second word and holds the futex. */
static bool is_musl_waiter(uintptr_t condition, uintptr_t futex) {
#ifndef __GLIBC__
    uintptr_t node = condition;
    for (int i = 0; i < 256 && memory_copy(node + sizeof node, &node, sizeof node) && node; i++)
        if (futex - node < 4 * sizeof node)
            return true;
#endif
    (void)condition, (void)futex;
    return false;
}

bool pystate_is_gil(uintptr_t address) {
    return gil && address &&
           (address - gil < sizeof(struct _gil_runtime_state) ||
            is_musl_waiter(gil + offsetof(struct _gil_runtime_state, cond), address) ||
            is_musl_waiter(gil + offsetof(struct _gil_runtime_state, switch_cond), address));
}

uintptr_t pystate_gil_holder(void) {
    return gil ? *(const volatile uintptr_t *)&((struct _gil_runtime_state *)gil)->last_holder : 0;
}

pid_t pystate_gil_owner(void) {
    const volatile struct _gil_runtime_state *it = (void *)gil;
#ifdef Py_GIL_DISABLED
    it = it && it->enabled ? it : NULL;
#endif
    if (!it)
        return -1;
    return *(const volatile int *)&it->locked > 0 ? pystate_tid(pystate_gil_holder()) : 0;
}

uintptr_t pystate_eval_address(void) {
    return (uintptr_t)_PyEval_EvalFrameDefault;
}

void pystate_call(uintptr_t callable, unsigned argument, bool as_guest) {
    PyGILState_STATE held = PyGILState_Ensure();
    PyObject *number = PyLong_FromUnsignedLong(argument), *function = (PyObject *)callable;
    PyObject *result = !number    ? NULL
                       : as_guest ? guest_call(function, &number, 1)
                                  : PyObject_CallOneArg(function, number);
    Py_DecRef(number);
    if (!result)
        PyErr_WriteUnraisable((PyObject *)callable);
    Py_DecRef(result);
    PyGILState_Release(held);
}

uintptr_t pystate_release_gil(void) {
    uintptr_t own = pystate_current();
    return own && own == (uintptr_t)PyThreadState_GetUnchecked() ? (uintptr_t)PyEval_SaveThread()
                                                                 : 0;
}

void pystate_restore_gil(uintptr_t released) {
    if (released)
        PyEval_RestoreThread((PyThreadState *)released);
}

/* Python's main thread is nearly always the process's first, and this needs no internals. */
bool pystate_on_main_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

bool pystate_call_soon(int (*function)(void *)) {
    return Py_AddPendingCall(function, NULL) == 0;
}

void pystate_at_exit(void (*function)(void)) {
    Py_AtExit(function);
}

#if PYTHON_AT_LEAST(14) && !defined(Py_GIL_DISABLED)
/* The running loop's place in a thread state moves between patch releases, so asyncio is made to
 * store `probe` there for a moment. Returns 0 until that has worked. */
static size_t running_loop_offset(PyObject *probe) {
    static size_t found;
    PyObject *module = found ? NULL : PyDict_GetItemString(PyImport_GetModuleDict(), "_asyncio");
    PyObject *before = module ? PyObject_CallMethod(module, "_get_running_loop", NULL) : NULL;
    if (before) {
        Py_DecRef(PyObject_CallMethod(module, "_set_running_loop", "(O)", probe));
        PyErr_Clear();
        uintptr_t state = (uintptr_t)PyThreadState_Get(), word;
        for (size_t at = 0; !found && at < sizeof(PyThreadState) + 512; at += sizeof word)
            if (memory_copy(state + at, &word, sizeof word) && word == (uintptr_t)probe)
                found = at;
        Py_DecRef(PyObject_CallMethod(module, "_set_running_loop", "(O)", before));
        Py_DecRef(before);
    }
    PyErr_Clear();
    return found;
}
#endif

/* Before 3.14, asyncio has a set of all tasks. Without a GIL, the list is not safe to walk. */
void sp_list_event_loops(uintptr_t list) {
#if PYTHON_AT_LEAST(14) && !defined(Py_GIL_DISABLED)
    PyGILState_STATE held = PyGILState_Ensure();
    size_t offset = running_loop_offset((PyObject *)list);
    for (uintptr_t state = 0; offset && (state = pystate_next_holding(state, offset));) {
        PyObject *loop = *(PyObject **)(state + offset);
        PyObject *pair = Py_BuildValue("iO", pystate_tid_of_readable((void *)state), loop);
        if (!pair || PyList_Append((PyObject *)list, pair) < 0)
            PyErr_Clear();
        Py_DecRef(pair);
    }
    PyGILState_Release(held);
#else
    (void)list;
#endif
}
