/* greenlet tells only its own thread-local storage which greenlet is running. But the C frames that
 * started that one point to its state, which is recognized by pointing back at them. What is taken
 * for a pointer is mostly junk, so it is read by kernel copy. */
#include "cpython/cpython.h"

#include "cpython/greenlets.h"
#include "modules/modules.h"

enum {
    SEARCHED_STACK_WORDS = 320,
    SEARCHED_STATE_WORDS = 12,
    PYTHON_STATE_WORDS = 20,
    MAX_BOOTSTRAP_BYTES = 4096, /* from the anchor to the top of the greenlet's C stack */
    LOWEST_POINTER = 1 << 16,
    PASSING_FAILURES = 8, /* in a row, after which a place that has served is doubted */
    HINTS = 1 << 10,
};

/* greenlet's StackState, and the start of the PythonState that follows it. */
struct greenlet_state {
    uintptr_t stack_start, stack_stop;
    uintptr_t stack_copy, stack_saved; /* the lowest part of its C stack, while another uses that */
    uintptr_t below;                   /* the greenlet on whose C stack this one's stands */
    uintptr_t context, top_frame;
};

/* Where the search above an anchor last succeeded, and how often it has failed since. */
static union hint {
    uint64_t word;
    struct {
        uint32_t tag;
        uint16_t index, failures;
    };
} hints[HINTS];

static bool is_running_greenlet(struct memory *memory, uintptr_t anchor, size_t index,
                                struct greenlet_state *out) {
    uintptr_t words[SEARCHED_STATE_WORDS + sizeof *out / sizeof(uintptr_t)];
    uintptr_t pointer = word_or_0(memory, anchor + index * sizeof pointer);
    if (pointer < LOWEST_POINTER || pointer % sizeof pointer || pointer >> 56 ||
        memory_is_direct(memory, pointer, 1) || !memory_copy(pointer, words, sizeof words))
        return false;
    for (size_t i = 0; i < SEARCHED_STATE_WORDS; i++) {
        memcpy(out, &words[i], sizeof *out);
        if (out->stack_stop - anchor < MAX_BOOTSTRAP_BYTES && out->stack_start &&
            !out->stack_copy && !out->stack_saved && out->below && !out->top_frame)
            return true;
    }
    return false;
}

/* Looking for a return address into greenlet costs no system call, and rules out most threads. */
static bool was_called_by_greenlet(struct memory *memory, uintptr_t anchor) {
    struct code_range code = modules_greenlet();
    for (size_t i = 0; i < SEARCHED_STACK_WORDS; i++)
        if (word_or_0(memory, anchor + i * sizeof anchor) - code.start < code.end - code.start)
            return true;
    return false;
}

/* A search that fails is repeated ever more seldom, since most threads run no greenlet. */
static bool find_running_greenlet(struct memory *memory, uintptr_t anchor,
                                  struct greenlet_state *out) {
    uint64_t hash = hash_mix(0, anchor), *place = &hints[hash % HINTS].word;
    union hint hint = {.word = __atomic_load_n(place, __ATOMIC_RELAXED)};
    if (hint.tag != hash >> 32)
        hint = (union hint){.tag = (uint32_t)(hash >> 32)};
    bool found = hint.index && is_running_greenlet(memory, anchor, hint.index, out);
    bool may_be_switching = hint.index && hint.failures < PASSING_FAILURES;
    if (!found && !may_be_switching && (hint.failures & (hint.failures - 1)) == 0) {
        memory->syscalls_left += 2 * SEARCHED_STACK_WORDS;
        bool is_likely = was_called_by_greenlet(memory, anchor);
        for (uint16_t i = 1; is_likely && i < SEARCHED_STACK_WORDS && !found; i++)
            if ((found = is_running_greenlet(memory, anchor, i, out)))
                hint.index = i;
    }
    hint.failures = found ? 0 : (uint16_t)(hint.failures + 1);
    __atomic_store_n(place, hint.word, __ATOMIC_RELAXED);
    return found;
}

static bool is_coroutine_frame(struct memory *memory, uintptr_t address) {
    _PyInterpreterFrame frame;
    int flags;
    return memory_read_checked(memory, address, &frame, FRAME_HEADER_SIZE) &&
           frame.owner == FRAME_OWNED_BY_GENERATOR &&
           memory_read_checked(memory, frame_code(&frame) + offsetof(PyCodeObject, co_flags),
                               &flags, sizeof flags) &&
           flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR);
}

__attribute__((noinline)) uintptr_t greenlets_find_driver(struct memory *memory, uintptr_t anchor,
                                                          struct suspended_stack *driver) {
    struct greenlet_state running;
    struct {
        struct greenlet_state state;
        uintptr_t rest[PYTHON_STATE_WORDS];
    } below;
    memory->syscalls_left += 16;
    struct code_range code = modules_greenlet();
    if (code.start == code.end || anchor == NO_ANCHOR ||
        !find_running_greenlet(memory, anchor, &running) ||
        !memory_copy(running.below, &below, sizeof below) ||
        below.state.stack_stop <= running.stack_stop ||
        object_type(memory, below.state.top_frame) != (uintptr_t)&PyFrame_Type)
        return 0;
    uintptr_t frame = FIELD_OR_0(memory, PyFrameObject, below.state.top_frame, f_frame);
    if (!is_coroutine_frame(memory, frame))
        return 0;
    /* Versions differ in what comes before the current frame, but the data stack comes after it. */
    for (size_t i = 0; i + 2 < PYTHON_STATE_WORDS; i++) {
        if (below.rest[i] == frame) {
            *driver = (struct suspended_stack){
                .frame = frame,
                .chunk = below.rest[i + 1],
                .chunk_top = below.rest[i + 2],
                .moved_from = below.state.stack_start,
                .moved_to = below.state.stack_copy,
                .moved_size = below.state.stack_saved,
            };
            return running.stack_stop;
        }
    }
    return 0;
}
