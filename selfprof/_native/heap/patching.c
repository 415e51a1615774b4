#include "heap/patching.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "cpython/pystate.h"
#include "heap/relocations.h"

enum {
    MAX_UNBOUND = 128,
    FUTEX_WAKE_OP_PRIVATE = 133,
    FUTEX_ADD_ZERO = 1 << 28,
};

#define LOADER_PATIENCE (5 * SECOND) /* for an object to become ready */
#define HOOK_PATIENCE (50 * MILLISECOND)
#define FORK_PATIENCE (2 * SECOND)

static struct hook *hooks, lookup;
static size_t hook_count;
static void (*tell_of_load)(void);
static unsigned long long told_loads; /* `loads`, as of the last call of tell_of_load */
static bool initials[256];            /* of the hooks' names */

/* Taken after `work_lock` and before the loader's lock. It guards the rest. */
static pthread_mutex_t patch_lock = PTHREAD_MUTEX_INITIALIZER;
static bool wanted;
static size_t finished; /* objects at the start of the loader's list, which adds at its end */
static unsigned long long loads, unloads;
static uint64_t unhooked_count;  /* among the finished */
static int64_t waiting_since_ns; /* for the object after those; or 0 */

/* Slots that the loader will bind at their first use. */
static struct {
    void **slot, *value;
} unbound[MAX_UNBOUND];
static size_t unbound_count;

/* The interpreter's slot for `free`. If it changes, another tool is rewriting such slots. */
static struct {
    void **slot, *value;
    bool has_changed;
} witness;

/* One pass over the loader's list, and the object that it has come to. */
struct pass {
    size_t index;
    bool has_given_up; /* another tool may have left the RELRO pages of all objects writable */
    const struct dl_phdr_info *object;
    uintptr_t relro_start, relro_end;
    bool is_own, is_interpreter, hooks_lookups, is_ready, has_failed;
    bool has_unbound, uses_allocator[2]; /* by is_operator() */
};

static bool lock_patching_within(int64_t ns) {
    struct timespec deadline = to_timespec(clock_ns(CLOCK_REALTIME) + ns);
    return pthread_mutex_timedlock(&patch_lock, &deadline) == 0;
}

static struct hook *hook_named(const char *name) {
    for (size_t i = 0; initials[(uint8_t)name[0]] && i < hook_count; i++)
        if (hooks[i].real && hooks[i].name[1] == name[1] && strcmp(hooks[i].name, name) == 0)
            return &hooks[i];
    return NULL;
}

/* The kernel adds 0 to the word, atomically, or says that it cannot. */
static bool is_read_only(uintptr_t address) {
    uint32_t unused = 0;
    return syscall(SYS_futex, &unused, (long)FUTEX_WAKE_OP_PRIVATE, 0L, 0L, address,
                   (long)FUTEX_ADD_ZERO) < 0 &&
           errno == EFAULT;
}

static void replace(struct pass *pass, void **slot, void *from, void *to) {
    size_t page_size = (size_t)getpagesize();
    uintptr_t page = (uintptr_t)slot & ~(page_size - 1);
    bool is_protected = page >= pass->relro_start && page < pass->relro_end;
    if (is_protected && !is_read_only(page)) {
        pass->is_ready = false;
        return;
    }
    if (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0) {
        pass->has_failed = true;
        return;
    }
    __atomic_compare_exchange_n(slot, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (is_protected)
        mprotect((void *)page, page_size, PROT_READ);
}

static void await_binding(struct pass *pass, void **slot, void *value) {
    size_t index = 0;
    while (index < unbound_count && unbound[index].slot != slot)
        index++;
    if (index == MAX_UNBOUND) {
        pass->has_failed = true;
        return;
    }
    unbound[index].slot = slot;
    unbound[index].value = value;
    unbound_count += index == unbound_count;
}

/* A library may take C++'s `new` and `delete` from another place than malloc and free. */
static bool is_operator(const struct hook *hook) {
    return hook->name[0] == '_';
}

/* Our own allocations are not sampled, but we free some that the C library has made for us. */
static const struct hook *hook_for(const struct pass *pass, const char *name) {
    if (pass->hooks_lookups && lookup.real && strcmp(name, lookup.name) == 0)
        return &lookup;
    return pass->is_own && strcmp(name, "free") != 0 ? NULL : hook_named(name);
}

static void patch_slot(const struct relocation *relocation, void *argument) {
    struct pass *pass = argument;
    const struct hook *hook = hook_for(pass, relocation->name);
    if (!hook)
        return;
    void *value = __atomic_load_n(relocation->slot, __ATOMIC_RELAXED);
    bool is_known = value == hook->real || value == hook->hook;
    if (is_known && hook != &lookup && !relocation->is_pointer)
        pass->uses_allocator[is_operator(hook)] = true;
    void *from = wanted ? hook->real : hook->hook, *to = wanted ? hook->hook : hook->real;
    if (value == from)
        replace(pass, relocation->slot, from, to);
    else if (!wanted || value == to || relocation->is_pointer)
        return;
    else if (!value || object_holds(pass->object, (uintptr_t)value + pass->object->dlpi_addr, 1,
                                    PF_X) > object_holds(pass->object, (uintptr_t)value, 1, PF_X))
        pass->is_ready = false; /* it is still as in the file */
    else if (object_holds(pass->object, (uintptr_t)value, 1, PF_X))
        pass->has_unbound |= relocation->is_call;
    else if (pass->is_interpreter && hook != &lookup && value != hook->address)
        pass->has_failed = true; /* another tool has put its own hook there */
}

/* If `free` had to wait until it is bound, a whole structure could be freed unseen. The slot is
 * watched even once it has its hook, since the loader may be binding it at this moment. */
static void patch_unbound_slot(const struct relocation *relocation, void *argument) {
    struct pass *pass = argument;
    const struct hook *hook = relocation->is_call ? hook_for(pass, relocation->name) : NULL;
    void *value = hook ? __atomic_load_n(relocation->slot, __ATOMIC_RELAXED) : NULL;
    if (!hook || value == hook->hook)
        return;
    bool is_sure =
        hook != &lookup && pass->uses_allocator[is_operator(hook)] &&
        (!relocation->is_defined || object_holds(pass->object, (uintptr_t)hook->real, 1, PF_X));
    if (value != hook->real && !object_holds(pass->object, (uintptr_t)value, 1, PF_X))
        return;
    if (is_sure || value == hook->real) {
        replace(pass, relocation->slot, value, hook->hook);
        if (__atomic_load_n(relocation->slot, __ATOMIC_RELAXED) != value)
            value = hook->hook;
    }
    await_binding(pass, relocation->slot, value);
}

static void choose_witness(const struct relocation *relocation, void *argument) {
    const struct pass *pass = argument;
    if (relocation->is_pointer || strcmp(relocation->name, "free") != 0)
        return;
    void *value = __atomic_load_n(relocation->slot, __ATOMIC_RELAXED);
    if (!object_holds(pass->object, (uintptr_t)value, 1, PF_X)) {
        witness.slot = relocation->slot;
        witness.value = value;
    }
}

/* An allocator's calls of itself would count twice. glibc's do not go through its GOT, while its
 * other functions' calls of the allocator do. */
static bool should_patch(const struct dl_phdr_info *object) {
#ifdef __GLIBC__
    if (strstr(object->dlpi_name, "/libc.so."))
        return true;
#endif
    return !object_holds(object, (uintptr_t)hooks[0].real, 1, PF_X);
}

static void patch_object(struct pass *pass, const struct dl_phdr_info *object) {
    pass->object = object;
    pass->is_ready = object_is_readable(object); /* that can take a descriptor, and none be free */
    pass->has_failed = pass->has_unbound = false;
    pass->uses_allocator[false] = pass->uses_allocator[true] = false;
    if (!pass->is_ready || !should_patch(object))
        return;
    const ElfW(Phdr) *relro = object_header(object, PT_GNU_RELRO);
    uintptr_t start = relro ? object->dlpi_addr + relro->p_vaddr : 0;
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    pass->relro_start = start & page_mask;
    pass->relro_end = relro ? (start + relro->p_memsz) & page_mask : 0;
    pass->is_own = object_holds(object, (uintptr_t)patch_object, 1, PF_X);
    pass->is_interpreter = object_holds(object, pystate_eval_address(), 1, PF_X);
    pass->hooks_lookups = pass->is_interpreter || strstr(object->dlpi_name, "/_ctypes.") ||
                          strstr(object->dlpi_name, "/_cffi_backend.");
    relocations_each(object, patch_slot, pass);
    /* The loader may have come to a variable only after we had passed it. */
    if (pass->relro_start < pass->relro_end && !is_read_only(pass->relro_start))
        pass->is_ready = false;
    if (pass->has_unbound && pass->is_ready)
        relocations_each(object, patch_unbound_slot, pass);
    if (pass->is_interpreter && !witness.slot)
        relocations_each(object, choose_witness, pass);
}

static void count_unhooked(uint64_t at_least) {
    if (counters.heap_unhooked_libraries < at_least)
        counters.heap_unhooked_libraries = at_least;
}

static bool has_waited_too_long(void) {
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    waiting_since_ns = waiting_since_ns ? waiting_since_ns : now;
    return now - waiting_since_ns > LOADER_PATIENCE;
}

static int visit_object(struct dl_phdr_info *object, size_t size, void *argument) {
    (void)size;
    struct pass *pass = argument;
    if (object->dlpi_subs != unloads) { /* each unload may have moved the others up by one */
        unsigned long long gone = object->dlpi_subs - unloads;
        finished = gone < finished ? finished - gone : 0;
        unloads = object->dlpi_subs;
        waiting_since_ns = 0;
    }
    loads = object->dlpi_adds;
    size_t index = pass->index++;
    if (index < finished)
        return 0;
    patch_object(pass, object);
    if (index == finished && !pass->is_ready)
        pass->has_given_up |= has_waited_too_long();
    if (index == finished && (pass->is_ready || pass->has_given_up)) {
        if (wanted && (pass->has_failed || !pass->is_ready))
            count_unhooked(++unhooked_count);
        waiting_since_ns = 0;
        finished++;
    }
    return 0;
}

static void patch_new_objects(void) {
    dl_iterate_phdr(visit_object, &(struct pass){0});
}

static void patch_all_objects(void) {
    finished = unbound_count = unhooked_count = 0;
    witness.slot = NULL;
    witness.has_changed = false;
    waiting_since_ns = 0;
    patch_new_objects();
}

/* A slot whose object has been unloaded is dropped. */
static bool any_was_bound(void) {
    for (size_t i = unbound_count; i-- > 0;) {
        void *value;
        if (!memory_copy((uintptr_t)unbound[i].slot, &value, sizeof value))
            unbound[i] = unbound[--unbound_count];
        else if (value != unbound[i].value)
            return true;
    }
    return false;
}

/* Calls have been missed if the slot has changed. The answer comes a round later, so that the other
 * tool has finished with the pages whose protection we both change. */
static bool slots_were_rewritten(void) {
    void *value;
    if (!witness.slot || !memory_copy((uintptr_t)witness.slot, &value, sizeof value))
        return false;
    if (value == witness.value)
        return witness.has_changed;
    count_unhooked(1);
    witness.value = value;
    witness.has_changed = true;
    return false;
}

static void set_wanted(bool value) {
    pthread_mutex_lock(&patch_lock);
    __atomic_store_n(&wanted, value, __ATOMIC_RELAXED);
    patch_all_objects();
    pthread_mutex_unlock(&patch_lock);
}

void patching_begin(void (*on_load)(void)) {
    tell_of_load = on_load;
    set_wanted(true);
}

void patching_end(void) {
    set_wanted(false);
}

void patching_refresh(void) {
    if (!__atomic_load_n(&wanted, __ATOMIC_RELAXED) || pthread_mutex_trylock(&patch_lock) != 0)
        return;
    if (wanted && (slots_were_rewritten() || any_was_bound()))
        patch_all_objects();
    else if (wanted)
        patch_new_objects();
    pthread_mutex_unlock(&patch_lock);
}

/* Whoever holds the loader's lock may be waiting for the GIL, as a ctypes callback of
 * dl_iterate_phdr does. So where we cannot be sure to give up the GIL, the watcher does this. */
static void patch_without_gil(void) {
    uintptr_t released = pystate_release_gil();
    if (released && lock_patching_within(HOOK_PATIENCE)) {
        if (wanted)
            patch_new_objects();
        unsigned long long seen = loads;
        pthread_mutex_unlock(&patch_lock);
        /* A library is news even if the watcher or another thread has just patched it. */
        if (seen != __atomic_load_n(&told_loads, __ATOMIC_ACQUIRE)) {
            tell_of_load();
            __atomic_store_n(&told_loads, seen, __ATOMIC_RELEASE);
        }
    }
    pystate_restore_gil(released);
}

/* The interpreter, ctypes and cffi look up a symbol in a library before they run any of it, so
 * this is the moment to patch it. If they ask for the allocator itself, they get its hook. */
__attribute__((noinline)) static void *look_up_in_library(void *library, const char *name) {
    void *(*real)(void *, const char *) = lookup.real;
    void *found = real(library, name);
    if (!found)
        return NULL;
    int saved_errno = errno;
    patch_without_gil();
    errno = saved_errno;
    const struct hook *hook = hook_named(name);
    return hook && hook->real == found ? hook->hook : found;
}

/* The two special handles mean something else for each caller, which the loader knows by the
 * return address. So this must end in a jump, even in a build that is not optimized. */
#if defined(__clang__)
#define JUMPS
#define JUMP __attribute__((musttail)) return
#else
#define JUMPS __attribute__((optimize("O2", "optimize-sibling-calls")))
#define JUMP return
#endif

JUMPS static void *hook_dlsym(void *library, const char *name) {
    if (library != RTLD_DEFAULT && library != RTLD_NEXT &&
        __atomic_load_n(&wanted, __ATOMIC_RELAXED))
        JUMP look_up_in_library(library, name);
    JUMP((void *(*)(void *, const char *))lookup.real)(library, name);
}

/* A program that is not position-independent may give its PLT entry as a function's address. To
 * call that from the hook would be to call the hook. The entry's slot has the real address. */
static void see_through_stub(const struct relocation *relocation, void *program) {
    struct hook *hook = strcmp(relocation->name, "dlsym") ? hook_named(relocation->name) : &lookup;
    if (!hook || !relocation->is_stub || !relocation->is_call)
        return;
    void *value = __atomic_load_n(relocation->slot, __ATOMIC_RELAXED);
    hook->real = object_holds(program, (uintptr_t)value, 1, PF_X) ? NULL : value;
}

static int visit_program(struct dl_phdr_info *program, size_t size, void *unused) {
    (void)size, (void)unused;
    relocations_each(program, see_through_stub, program);
    return 1;
}

static void *base_of(void *function) {
    Dl_info info;
    return function && dladdr(function, &info) ? info.dli_fbase : NULL;
}

const char *patching_prepare(struct hook *table, size_t count) {
    if (!hooks) {
        hooks = table;
        hook_count = count;
        lookup = (struct hook){"dlsym", (void *)hook_dlsym, dlsym(RTLD_DEFAULT, "dlsym"), NULL};
        for (size_t i = 0; i < count; i++) {
            hooks[i].real = hooks[i].address = dlsym(RTLD_DEFAULT, hooks[i].name);
            initials[(uint8_t)hooks[i].name[0]] = true;
        }
        dlerror();
        pthread_mutex_lock(&patch_lock);
        dl_iterate_phdr(visit_program, NULL);
        pthread_mutex_unlock(&patch_lock);
        /* What another library defines, as libstdc++ does `new`, ends in a call of the allocator.
         */
        void *allocator = base_of(hooks[0].real);
        for (size_t i = 0; i < count; i++)
            if (!allocator || base_of(hooks[i].real) != allocator)
                hooks[i].real = NULL;
    }
    return hook_named("malloc") && hook_named("realloc") && hook_named("free")
               ? NULL
               : "malloc, realloc and free do not come from one library";
}

bool patching_lock_for_fork(void) {
    return lock_patching_within(FORK_PATIENCE);
}

void patching_unlock_after_fork(void) {
    pthread_mutex_unlock(&patch_lock);
}

void patching_after_fork(bool is_locked) {
    wanted = false;
    if (!is_locked)
        pthread_mutex_init(&patch_lock, NULL);
}
