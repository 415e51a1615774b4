#include "cpython/cpython.h"

#include "cpython/progress.h"
#include "cpython/pystate.h"

enum {
    GENERATIONS = 3,
    SEARCHED_BYTES = 32 << 10,
};

typedef struct _gc_runtime_state collector_state;

/* Part of the main interpreter's state, which is never freed. NULL if it was not found. */
static const volatile collector_state *collector;

/* The place of the collector's state moves between patch releases. A free-threaded build does not
 * record which thread collects, so there it is not looked for. */
void progress_prepare(void) {
#if !PYTHON_AT_LEAST(13)
    const char *interpreter = (const char *)PyInterpreterState_Main();
    _Static_assert(sizeof(PyInterpreterState) > SEARCHED_BYTES + sizeof(collector_state), "inside");
    for (size_t at = 0; !collector && at < SEARCHED_BYTES; at += sizeof(void *)) {
        const collector_state *candidate = (const void *)(interpreter + at);
        if (candidate->generation0 == &candidate->generations[0].head)
            collector = candidate;
    }
#elif !defined(Py_GIL_DISABLED)
    if (_PyRuntime.debug_offsets.gc.collecting == offsetof(collector_state, collecting))
        collector = (const void *)((const char *)PyInterpreterState_Main() +
                                   _PyRuntime.debug_offsets.interpreter_state.gc);
#endif
}

uint64_t progress_step(struct memory *memory, uintptr_t state) {
    memory->syscalls_left++;
    return state ? FIELD_OR_0(memory, PyThreadState, state, context_ver) : 0;
}

static uint64_t collections_of(struct memory *memory, size_t generation) {
#if PYTHON_AT_LEAST(15) /* each generation has a ring of its latest statistics */
    struct gc_stats *all = collector->generation_stats;
    const int8_t *latest = generation ? &all->old[generation - 1].index : &all->young.index;
    struct gc_generation_stats *ring =
        generation ? all->old[generation - 1].items : all->young.items;
    int8_t index;
    memory->syscalls_left += 2;
    if (!memory_read_checked(memory, (uintptr_t)latest, &index, sizeof index))
        return 0;
    return word_or_0(memory, (uintptr_t)&ring[index].collections);
#else
    (void)memory;
    return (uint64_t)collector->generation_stats[generation].collections;
#endif
}

uint64_t progress_collection(struct memory *memory, uintptr_t state) {
    if (!state || !collector || !collector->collecting || pystate_gil_holder() != state)
        return 0;
    uint64_t number = 1;
    for (size_t generation = 0; generation < GENERATIONS; generation++)
        number += collections_of(memory, generation);
    return number;
}
