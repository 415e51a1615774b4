#include "heap/native_hooks.h"

#include <errno.h>

#include "heap/allocations.h"

/* Functions whose first argument is the size. Those of C++ may throw, which a hook lets pass. */
#define ALLOCATORS(X)                                                                              \
    X(malloc) X(valloc) X(pvalloc) X(mallocx) OPERATORS_NEW(X, _Znw) OPERATORS_NEW(X, _Zna)
#define OPERATORS_NEW(X, it)                                                                       \
    X(it##m) X(it##mRKSt9nothrow_t) X(it##mSt11align_val_t) X(it##mSt11align_val_tRKSt9nothrow_t)

/* Those whose second argument is. */
#define ALIGNERS(X) X(aligned_alloc) X(memalign)

/* Those that free their first argument. */
#define RELEASERS(X)                                                                               \
    X(free)                                                                                        \
    X(free_sized)                                                                                  \
    X(free_aligned_sized) X(dallocx) X(sdallocx) OPERATORS_DELETE(X, _Zdl) OPERATORS_DELETE(X, _Zda)
#define OPERATORS_DELETE(X, it)                                                                    \
    X(it##Pv)                                                                                      \
    X(it##Pvm)                                                                                     \
    X(it##PvRKSt9nothrow_t)                                                                        \
    X(it##PvSt11align_val_t) X(it##PvmSt11align_val_t) X(it##PvSt11align_val_tRKSt9nothrow_t)

#define REALLOCATORS(X) X(realloc) X(rallocx)
#define OTHERS(X) X(calloc) X(posix_memalign) X(reallocarray)
#define ALL(X) ALLOCATORS(X) ALIGNERS(X) RELEASERS(X) REALLOCATORS(X) OTHERS(X)

#define INDEX(name) INDEX_##name,
enum {
    ALL(INDEX)
};

/* Each has at most three arguments, all in integer registers. A hook passes on all three. */
typedef void *function(uintptr_t, uintptr_t, uintptr_t);
#define REAL(name) ((function *)native_hooks[INDEX_##name].real)

#define ALLOCATOR(name)                                                                            \
    static void *hook_##name(size_t size, uintptr_t second, uintptr_t third) {                     \
        return note_allocation(REAL(name)(size, second, third), size);                             \
    }
ALLOCATORS(ALLOCATOR)

#define ALIGNER(name)                                                                              \
    static void *hook_##name(size_t alignment, size_t size) {                                      \
        return note_allocation(REAL(name)(alignment, size, 0), size);                              \
    }
ALIGNERS(ALIGNER)

#define RELEASER(name)                                                                             \
    static void hook_##name(void *address, uintptr_t second, uintptr_t third) {                    \
        note_free(address);                                                                        \
        REAL(name)((uintptr_t)address, second, third);                                             \
    }
RELEASERS(RELEASER)

#define REALLOCATOR(name)                                                                          \
    static void *hook_##name(void *old, size_t size, uintptr_t third) {                            \
        int slot = before_reallocation(old);                                                       \
        void *address = REAL(name)((uintptr_t)old, size, third);                                   \
        __atomic_store_n(&own_countdown()->reallocated, address, __ATOMIC_RELAXED);                \
        return after_reallocation(slot, address, size);                                            \
    }
REALLOCATORS(REALLOCATOR)

static void *hook_calloc(size_t count, size_t size) {
    return note_allocation(REAL(calloc)(count, size, 0), count * size);
}

static int hook_posix_memalign(void **address, size_t alignment, size_t size) {
    int (*real)(void **, size_t, size_t) = native_hooks[INDEX_posix_memalign].real;
    int error = real(address, alignment, size);
    if (!error)
        note_allocation(*address, size);
    return error;
}

/* The real one may call realloc through a hook, and would then count twice. */
static void *hook_reallocarray(void *old, size_t count, size_t size) {
    size_t bytes;
    if (!__builtin_mul_overflow(count, size, &bytes))
        return hook_realloc(old, bytes, 0);
    errno = ENOMEM;
    return NULL;
}

#define ENTRY(name) {#name, (void *)hook_##name, NULL, NULL},
struct hook native_hooks[] = {ALL(ENTRY)};
const size_t native_hook_count = sizeof native_hooks / sizeof *native_hooks;
