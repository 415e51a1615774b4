#include "cpython/cpython.h"

#include "heap/python_hooks.h"

#include <sched.h>

#include "heap/allocations.h"
#include "heap/relocations.h"

enum {
    DOMAINS = 3, /* by PyMemAllocatorDomain */
    SMALL_BYTES = 512,
    DEBUG_HEADER_SIZE = 2 * sizeof(size_t),
    MAX_LAYERS = 4,
};

static struct domain {
    PyMemAllocatorEx *top;  /* the interpreter's own variable; NULL if it was not found */
    PyMemAllocatorEx real;  /* these two are set once */
    PyMemAllocatorEx hooks; /* or the real ones again */
    bool is_known, is_pymalloc;
} domains[DOMAINS];

static uintptr_t data_start, data_end, code_start, code_end; /* of the interpreter */
static size_t header_size;
static size_t passed_on_offset; /* of a block that pymalloc got from the raw domain */

static bool changing; /* a lock, which the signal handler only tries; it guards `wanted` */
static bool wanted;
static int duty_share; /* 0 while off duty */

/* All of this domain's callers hold the GIL. */
static struct countdown small_countdown;

#define PYMALLOC (domains[PYMEM_DOMAIN_OBJ].real)

static double pick_small(size_t size) {
    int share = __atomic_load_n(&duty_share, __ATOMIC_RELAXED);
    double bytes = allocations_pick(&small_countdown, size, share ? share : PART_TIME_SHARE);
    return share ? bytes : 0;
}

static void *track_small(void *address, size_t size, double bytes) {
    if (address)
        allocations_track(&small_countdown, (char *)address - passed_on_offset, size, bytes);
    return address;
}

__attribute__((noinline)) static void *sample_small(void *context, size_t size, bool zeroed) {
    double bytes = pick_small(size);
    size_t asked = bytes ? SMALL_BYTES + 1 : size;
    void *address = zeroed ? PYMALLOC.calloc(context, 1, asked) : PYMALLOC.malloc(context, asked);
    return bytes ? track_small(address, size, bytes) : address;
}

/* A block that came from malloc stays there when it shrinks, and the native hook counts it. */
__attribute__((noinline)) static void *sample_small_again(void *context, void *old, size_t size) {
    double bytes = pick_small(size);
    if (!bytes)
        return PYMALLOC.realloc(context, old, size);
    const void **reallocated = &own_countdown()->reallocated;
    __atomic_store_n(reallocated, NULL, __ATOMIC_RELAXED);
    void *address = PYMALLOC.realloc(context, old, SMALL_BYTES + 1);
    return __atomic_load_n(reallocated, __ATOMIC_RELAXED) ? address
                                                          : track_small(address, size, bytes);
}

static void *hook_small_malloc(void *context, size_t size) {
    if (size <= SMALL_BYTES && countdown_runs_out(&small_countdown, size))
        return sample_small(context, size, false);
    return PYMALLOC.malloc(context, size);
}

/* The interpreter has checked the product. */
static void *hook_small_calloc(void *context, size_t count, size_t size) {
    if (count * size <= SMALL_BYTES && countdown_runs_out(&small_countdown, count * size))
        return sample_small(context, count * size, true);
    return PYMALLOC.calloc(context, count, size);
}

static void *hook_small_realloc(void *context, void *old, size_t size) {
    if (size <= SMALL_BYTES && countdown_runs_out(&small_countdown, size))
        return sample_small_again(context, old, size);
    return PYMALLOC.realloc(context, old, size);
}

#define WRAP(name, domain)                                                                         \
    static void *hook_##name##_malloc(void *context, size_t size) {                                \
        return note_allocation(domains[domain].real.malloc(context, size), size);                  \
    }                                                                                              \
    static void *hook_##name##_calloc(void *context, size_t count, size_t size) {                  \
        return note_allocation(domains[domain].real.calloc(context, count, size), count * size);   \
    }                                                                                              \
    static void *hook_##name##_realloc(void *context, void *old, size_t size) {                    \
        int slot = before_reallocation(old);                                                       \
        void *address = domains[domain].real.realloc(context, old, size);                          \
        __atomic_store_n(&own_countdown()->reallocated, address, __ATOMIC_RELAXED);                \
        return after_reallocation(slot, address, size ? size : 1);                                 \
    }                                                                                              \
    static void hook_##name##_free(void *context, void *address) {                                 \
        note_free(address);                                                                        \
        domains[domain].real.free(context, address);                                               \
    }
WRAP(raw, PYMEM_DOMAIN_RAW)
WRAP(mem, PYMEM_DOMAIN_MEM)
WRAP(obj, PYMEM_DOMAIN_OBJ)

#define WRAPPED(name)                                                                              \
    {NULL, hook_##name##_malloc, hook_##name##_calloc, hook_##name##_realloc, hook_##name##_free}
static const PyMemAllocatorEx wrapped[DOMAINS] = {
    [PYMEM_DOMAIN_RAW] = WRAPPED(raw),
    [PYMEM_DOMAIN_MEM] = WRAPPED(mem),
    [PYMEM_DOMAIN_OBJ] = WRAPPED(obj),
};

/* The context of the debug hooks is a letter and then the allocator beneath. That of tracemalloc
 * is the allocator beneath. Both are variables of the interpreter. NULL under any other layer. */
static PyMemAllocatorEx *lowest_layer(PyMemAllocatorEx *layer, bool *has_debug_hooks) {
    for (int depth = 0; layer && depth < MAX_LAYERS; depth++) {
        uintptr_t context = (uintptr_t)__atomic_load_n(&layer->ctx, __ATOMIC_RELAXED);
        if (!context)
            return layer;
        if (context % sizeof context || context < data_start ||
            context > data_end - sizeof context - sizeof *layer)
            return NULL;
        uintptr_t first = __atomic_load_n((uintptr_t *)context, __ATOMIC_RELAXED);
        bool is_debug = first == 'r' || first == 'm' || first == 'o';
        *has_debug_hooks |= is_debug;
        layer = (PyMemAllocatorEx *)(is_debug ? context + sizeof first : context);
    }
    return NULL;
}

/* Returns whether the word is `to` afterwards. */
static bool swap_word(void *word, void *from, void *to) {
    void *found = __atomic_load_n((void **)word, __ATOMIC_RELAXED);
    return found == to ||
           (found == from && __atomic_compare_exchange_n((void **)word, &found, to, false,
                                                         __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
}

/* `free` goes first, so that no block is tracked whose end would be missed. */
static void place_hooks(const struct domain *domain, bool on) {
    PyMemAllocatorEx *layer = domain->is_known ? lowest_layer(domain->top, &(bool){false}) : NULL;
    const PyMemAllocatorEx *from = on ? &domain->real : &domain->hooks;
    const PyMemAllocatorEx *to = on ? &domain->hooks : &domain->real;
    bool placed = layer && swap_word(&layer->free, from->free, to->free) &&
                  swap_word(&layer->realloc, from->realloc, to->realloc) &&
                  swap_word(&layer->calloc, from->calloc, to->calloc) &&
                  swap_word(&layer->malloc, from->malloc, to->malloc);
    if (on && !placed && domain != &domains[PYMEM_DOMAIN_RAW])
        __atomic_store_n(&counters.heap_python_unhooked, 1, __ATOMIC_RELAXED);
}

void python_hooks_set_duty(bool on, int share) {
    if (__atomic_exchange_n(&changing, true, __ATOMIC_ACQUIRE))
        return;
    __atomic_store_n(&duty_share, wanted && on ? share : 0, __ATOMIC_RELAXED);
    for (const struct domain *domain = domains; wanted && domain < domains + DOMAINS; domain++)
        if (domain->is_pymalloc)
            place_hooks(domain, on);
    __atomic_store_n(&changing, false, __ATOMIC_RELEASE);
}

/* Nothing below runs in a hook or in signal context. */

static int find_interpreter(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!object_holds(object, (uintptr_t)&_PyRuntime, 1, PF_W))
        return 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + header->p_vaddr, end = start + header->p_memsz;
        if (header->p_type != PT_LOAD)
            continue;
        code_start = code_start ? code_start : start;
        code_end = end;
        if (start <= (uintptr_t)&_PyRuntime && (uintptr_t)&_PyRuntime < end) {
            data_start = (start + sizeof start - 1) & ~(sizeof start - 1);
            data_end = end & ~(sizeof end - 1);
        }
    }
    return 1;
}

static PyMemAllocatorEx marked[DOMAINS];

#define MARK(name, domain)                                                                         \
    static void *marked_##name##_calloc(void *context, size_t count, size_t size) {                \
        return marked[domain].calloc(context, count, size);                                        \
    }
MARK(raw, PYMEM_DOMAIN_RAW)
MARK(mem, PYMEM_DOMAIN_MEM)
MARK(obj, PYMEM_DOMAIN_OBJ)

/* The variable is static on 3.11, and moves between patch releases later. So the interpreter is
 * made to store a function of ours there for a moment, which only passes calls on. */
static PyMemAllocatorEx *find_top(PyMemAllocatorDomain domain) {
    PyMem_GetAllocator(domain, &marked[domain]);
    PyMemAllocatorEx mark = marked[domain];
    mark.calloc = domain == PYMEM_DOMAIN_RAW   ? marked_raw_calloc
                  : domain == PYMEM_DOMAIN_MEM ? marked_mem_calloc
                                               : marked_obj_calloc;
    PyMem_SetAllocator(domain, &mark);
    uintptr_t first = (uintptr_t)&_PyRuntime, at = first;
    do {
        if (*(volatile uintptr_t *)at == (uintptr_t)mark.calloc &&
            swap_word((void *)at, mark.calloc, marked[domain].calloc))
            return (PyMemAllocatorEx *)(at - offsetof(PyMemAllocatorEx, calloc));
        at = at + sizeof at < data_end ? at + sizeof at : data_start;
    } while (at != first);
    PyMem_SetAllocator(domain, &marked[domain]);
    return NULL;
}

/* Whether the hooks that are in place see the end of such a block, `offset` bytes before it. */
static bool is_free_seen(const PyMemAllocatorEx *real, size_t size, size_t offset) {
    void *block = real->malloc(NULL, size);
    uintptr_t address = (uintptr_t)block - offset;
    int slot = block ? blocks_claim(address) : NO_SLOT;
    if (slot != NO_SLOT)
        blocks_publish(slot, address, (struct block){0});
    real->free(NULL, block);
    bool is_seen = slot != NO_SLOT && blocks_address(slot) != address;
    allocations_forget((void *)address);
    return is_seen;
}

static bool is_interpreters(void *function) {
    return (uintptr_t)function >= code_start && (uintptr_t)function < code_end;
}

static bool passes_large_blocks_on(const PyMemAllocatorEx *real) {
    passed_on_offset = is_free_seen(real, SMALL_BYTES + 1, 0) ? 0 : DEBUG_HEADER_SIZE;
    return is_free_seen(real, SMALL_BYTES + 1, passed_on_offset);
}

static void examine_domain(PyMemAllocatorDomain number) {
    struct domain *domain = &domains[number];
    const struct domain *raw = &domains[PYMEM_DOMAIN_RAW], *obj = &domains[PYMEM_DOMAIN_OBJ];
    bool has_debug_hooks = false;
    const PyMemAllocatorEx *real = lowest_layer(domain->top, &has_debug_hooks);
    if (!real || !is_interpreters(real->malloc) || !is_interpreters(real->free))
        return;
    domain->real = domain->hooks = *real;
    header_size = has_debug_hooks ? DEBUG_HEADER_SIZE : 0;
    if (domain == raw || real->malloc == raw->real.malloc) {
        if (!is_free_seen(real, 1, 0))
            domain->hooks = wrapped[number];
    } else if (domain == obj ? passes_large_blocks_on(real)
                             : obj->is_pymalloc && real->malloc == obj->real.malloc) {
        domain->hooks = (PyMemAllocatorEx){NULL, hook_small_malloc, hook_small_calloc,
                                           hook_small_realloc, real->free};
        domain->is_pymalloc = true;
    } else if (!is_free_seen(real, SMALL_BYTES + 1, 0)) {
        domain->hooks = wrapped[number];
    } else {
        return; /* wrapped, its large blocks would count twice */
    }
    domain->is_known = true;
}

static void begin_changing(void) {
    while (__atomic_exchange_n(&changing, true, __ATOMIC_ACQUIRE))
        sched_yield();
}

void python_hooks_begin(void) {
    static const PyMemAllocatorDomain order[] = {PYMEM_DOMAIN_RAW, PYMEM_DOMAIN_OBJ,
                                                 PYMEM_DOMAIN_MEM};
    static bool searched;
    if (!searched)
        dl_iterate_phdr(find_interpreter, NULL);
    PyGILState_STATE held = PyGILState_Ensure();
    begin_changing();
    for (size_t i = 0; i < DOMAINS; i++) {
        struct domain *domain = &domains[order[i]];
        if (!searched && data_start)
            domain->top = find_top(order[i]);
        if (!domain->is_known)
            examine_domain(order[i]);
        place_hooks(domain, true);
    }
    searched = wanted = true;
    __atomic_store_n(&duty_share, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&changing, false, __ATOMIC_RELEASE);
    PyGILState_Release(held);
}

void python_hooks_end(void) {
    begin_changing();
    wanted = false;
    __atomic_store_n(&duty_share, 0, __ATOMIC_RELAXED);
    for (const struct domain *domain = domains; domain < domains + DOMAINS; domain++)
        place_hooks(domain, false);
    __atomic_store_n(&changing, false, __ATOMIC_RELEASE);
}

size_t python_hooks_header_size(void) {
    return header_size;
}

void python_hooks_after_fork(void) {
    changing = wanted = false;
    duty_share = 0;
}
