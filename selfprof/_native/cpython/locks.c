#include "cpython/cpython.h"

#include <pthread.h>

#include "cpython/locks.h"
#include "cpython/objects.h"
#include "cpython/pystate.h"
#include "sampling/thread.h"

enum {
    SEARCHED_WORDS = 96, /* of the C stack: as far as the frame of RLock.acquire */
    MAX_NAMES = 64,
    KNOWN_IDENTS = 61,
};

/* As in Modules/_threadmodule.c. */
struct rlock {
    PyObject head;
    uintptr_t lock; /* a pointer to a semaphore; from 3.14, a PyMutex in its first byte */
    unsigned long owner;
};

static uintptr_t word_at(uintptr_t address) {
    uintptr_t word;
    return memory_copy(address, &word, sizeof word) ? word : 0;
}

static bool is_rlock(const struct rlock *copy) {
    static const char wanted[] = "_thread.RLock";
    char name[sizeof wanted];
    uintptr_t text = word_at((uintptr_t)copy->head.ob_type + offsetof(PyTypeObject, tp_name));
    return memory_copy(text, name, sizeof name) && memcmp(name, wanted, sizeof name) == 0;
}

#if PYTHON_AT_LEAST(14)
/* The thread sleeps on a semaphore of its own, which follows the address of the PyMutex in the
 * wait_entry of Python/parking_lot.c. */
static uintptr_t find_rlock(uintptr_t futex, uintptr_t sp) {
    (void)sp;
    struct rlock copy;
    uintptr_t address = word_at(futex - sizeof futex) - offsetof(struct rlock, lock);
    return memory_copy(address, &copy, sizeof copy) && is_rlock(&copy) ? address : 0;
}
#else
/* The semaphore does not point back at its RLock, but the callers of sem_wait have saved that. */
static uintptr_t find_rlock(uintptr_t futex, uintptr_t sp) {
    uintptr_t words[SEARCHED_WORDS];
    if (!memory_copy(sp, words, sizeof words))
        return 0;
    for (size_t i = 0; i < SEARCHED_WORDS; i++) {
        struct rlock copy;
        bool is_on_stack = words[i] - sp < (64 << 10);
        if (words[i] > 0xffff && words[i] % 16 == 0 && !is_on_stack && words[i] != futex &&
            memory_copy(words[i], &copy, sizeof copy) && copy.lock == futex && is_rlock(&copy))
            return words[i];
    }
    return 0;
}
#endif

static uintptr_t owner_name; /* the interned "owner" of importlib's code, which is never freed */

static bool is_text(struct memory *memory, uintptr_t object, const char *wanted) {
    struct text text = text_if_string(memory, object);
    return text.size == strlen(wanted) && text_ends_with(memory, text, wanted, text.size);
}

/* An import waits on a plain Lock, in a method of an object that knows the importing thread. */
static uintptr_t find_module_lock(struct memory *memory, const struct python_frame *frame) {
    if (!is_text(memory, word_at(frame->code + offsetof(PyCodeObject, co_qualname)),
                 "_ModuleLock.acquire"))
        return 0;
    uintptr_t names = word_at(frame->code + offsetof(PyCodeObject, co_names));
    size_t count = word_at(names + offsetof(PyVarObject, ob_size));
    for (size_t i = 0; !owner_name && i < count && i < MAX_NAMES; i++) {
        uintptr_t name = word_at(names + offsetof(PyTupleObject, ob_item) + i * sizeof name);
        owner_name = is_text(memory, name, "owner") ? name : 0;
    }
    return owner_name ? untagged(word_at(frame->address + FRAME_HEADER_SIZE)) : 0;
}

/* Any word can be a futex, so all of it must look like a plain, recursive or checking mutex that
 * is contended. In musl, a plain mutex has no owner. */
static pid_t mutex_owner(uintptr_t address) {
#ifdef __GLIBC__
    pthread_mutex_t mutex;
    if (address % 8 == 0 && memory_copy(address, &mutex, sizeof mutex) &&
        mutex.__data.__lock == 2 && mutex.__data.__nusers - 1 < 4096 &&
        mutex.__data.__count < 4096 && (mutex.__data.__kind & ~0x303) == 0 &&
        !mutex.__data.__list.__next && !mutex.__data.__list.__prev)
        return mutex.__data.__owner;
#endif
    (void)address;
    return 0;
}

struct lock locks_find(struct memory *memory, uintptr_t futex, uintptr_t sp,
                       const struct python_stack *python) {
    uintptr_t address;
    if (mutex_owner(futex) > 0)
        return (struct lock){PTHREAD_MUTEX, futex};
    if (python->count && (address = find_rlock(futex, sp)))
        return (struct lock){PYTHON_RLOCK, address};
    if (python->count && (address = find_module_lock(memory, &python->frames[0])))
        return (struct lock){MODULE_LOCK, address};
    return (struct lock){NO_LOCK, 0};
}

static uintptr_t states_by_ident[KNOWN_IDENTS], sought_ident;

static bool has_ident(uintptr_t state, uintptr_t ident) {
    return state && word_at(state + offsetof(PyThreadState, thread_id)) == ident;
}

static void note_if_sought(uintptr_t state, pid_t tid) {
    (void)tid;
    if (has_ident(state, sought_ident))
        states_by_ident[sought_ident % KNOWN_IDENTS] = state;
}

/* `ident` is as threading.get_ident() gives it. */
static pid_t tid_of(uintptr_t ident) {
    const uintptr_t *state = &states_by_ident[ident % KNOWN_IDENTS];
    if (!ident)
        return 0;
    /* A new thread often gets the ident of one that has ended, whose state may still look whole. */
    pid_t tid = has_ident(*state, ident) ? pystate_tid(*state) : 0;
    if (tid && clock_ns(thread_clock(tid, CLOCK_EXACT)) >= 0)
        return tid;
    sought_ident = ident;
    pystate_each(note_if_sought);
    return has_ident(*state, ident) ? pystate_tid(*state) : 0;
}

/* An ident is an address, and so an int of two digits. Anything else gives no thread's ident. */
static uintptr_t ident_in(uintptr_t object) {
    struct {
        PyVarObject head;
        digit digits[2];
    } copy;
    bool is_int =
        memory_copy(object, &copy, sizeof copy) && copy.head.ob_base.ob_type == &PyLong_Type;
    return is_int ? copy.digits[0] | (uintptr_t)copy.digits[1] << PyLong_SHIFT : 0;
}

pid_t locks_holder(struct memory *memory, struct lock lock) {
    if (lock.kind == PYTHON_RLOCK)
        return tid_of(word_at(lock.address + offsetof(struct rlock, owner)));
    if (lock.kind == MODULE_LOCK)
        return tid_of(ident_in(object_attribute(memory, lock.address, owner_name, false)));
    return mutex_owner(lock.address);
}
