/* A signal can land between any two stores of the interpreter, so the pointer to the current frame
 * may be stale or junk. The stack is therefore read in two passes.
 *
 * The first follows the links, leaf to root. A frame must lie in the live part of the data stack,
 * or be a generator's or an entry frame, and the chain must end at the data stack's first frame.
 * If it does not, the leaf is found without that pointer: it is the last running frame of the data
 * stack, or a running generator above that frame.
 *
 * The second names the frames, root to leaf. A frame that begins where its caller's ends, and has
 * a callee, is real and owns its code, which can then be read in place. Others are probed. */
#include "cpython/cpython.h"

#include "cpython/pycode.h"
#include "cpython/pyframes.h"

enum {
    MAX_LINKS = 20000,
    MAX_CHUNK_FRAMES = 256,
    MAX_EXCEPTION_STATES = 8,
    GLIMPSE_ATTEMPTS = 3,
    MAX_C_STACK_SPAN = 64 << 20,
    CHUNK_HEADER_SIZE = offsetof(_PyStackChunk, data),
};

_Static_assert(sizeof(PyCodeObject) <= sizeof((struct python_stack *)0)->buffers[0], "code");

/* One piece of the data stack. Frames lie end to end from `start` to `live_end`. */
struct chunk {
    uintptr_t start, live_end, end, previous;
};

struct walk {
    struct python_stack *stack;
    struct memory *memory;
    uintptr_t top, cframe, base_frame, exception_state;
    const struct suspended_stack *suspended; /* or NULL */
    uintptr_t unmet_caller;              /* a frame that the chain has yet to pass through; or 0 */
    uintptr_t outer_cframe, outer_frame; /* of the eval call before the newest, or 0 */
    bool doubts_cframe;                  /* until the chain has passed through that frame */
    struct chunk newest;
    size_t found; /* frames met, which may be more than are kept */
    uintptr_t first_on_data_stack, first_generator; /* of those */
};

#if !HAS_ENTRY_FRAMES
/* The frame may be junk, and a bool that is neither 0 nor 1 is undefined. */
static bool is_entry(const _PyInterpreterFrame *frame) {
    return *(const unsigned char *)&frame->is_entry != 0;
}
#endif

/* `live_end` is 0 for an older chunk, which records its own. */
static struct chunk read_chunk(struct memory *memory, uintptr_t address, uintptr_t live_end) {
    _PyStackChunk buffer;
    const _PyStackChunk *header = look_at(memory, address, sizeof buffer, &buffer, false);
    if (!header || header->size < sizeof buffer || header->size > (size_t)1 << 30)
        return (struct chunk){0};
    uintptr_t data = address + CHUNK_HEADER_SIZE;
    struct chunk chunk = {
        .start = header->previous ? data : data + sizeof(PyObject *),
        .live_end = live_end ? live_end : data + header->top * sizeof(PyObject *),
        .end = address + header->size,
        .previous = (uintptr_t)header->previous,
    };
    if (chunk.live_end < chunk.start || chunk.live_end > chunk.end)
        chunk.live_end = chunk.start;
    return chunk;
}

static bool chunk_holds(const struct chunk *chunk, uintptr_t frame) {
    return frame >= chunk->start && frame < chunk->live_end &&
           chunk->live_end - frame >= FRAME_HEADER_SIZE;
}

#if HAS_CFRAME
/* An eval call publishes its _PyCFrame before it fills it in. What is left there may point to an
 * outer frame, whose chain looks whole. But a whole chain has the frame that made that call. */
static uintptr_t caller_of_eval(struct walk *walk, uintptr_t root_cframe) {
    uintptr_t previous, caller;
    if (!READ_FIELD(walk->memory, _PyCFrame, walk->cframe, previous, &previous) ||
        walk->cframe == root_cframe || previous == root_cframe)
        return 0;
    bool is_sound = previous - walk->cframe < MAX_C_STACK_SPAN &&
                    READ_FIELD(walk->memory, _PyCFrame, previous, current_frame, &caller);
    if (!is_sound)
        return UINTPTR_MAX;
    walk->outer_cframe = previous;
    return walk->outer_frame = caller;
}
#endif

static bool read_thread_state(struct walk *walk, uintptr_t address) {
    _Static_assert(sizeof(PyThreadState) <= sizeof walk->stack->buffers, "thread state");
    const PyThreadState *state =
        look_at(walk->memory, address, sizeof *state, walk->stack->buffers, false);
    if (!state)
        return false;
    walk->newest = read_chunk(walk->memory, (uintptr_t)state->datastack_chunk,
                              (uintptr_t)state->datastack_top);
    walk->exception_state = (uintptr_t)state->exc_info;
#if HAS_CFRAME
    walk->cframe = (uintptr_t)state->cframe;
    if (!READ_FIELD(walk->memory, _PyCFrame, walk->cframe, current_frame, &walk->top))
        walk->top = 0;
    walk->unmet_caller = caller_of_eval(walk, address + offsetof(PyThreadState, root_cframe));
    walk->doubts_cframe = walk->unmet_caller != 0;
#else
    walk->top = (uintptr_t)state->current_frame;
#endif
#if PYTHON_AT_LEAST(15)
    walk->base_frame = (uintptr_t)state->base_frame;
#endif
    return true;
}

/* Where the frame met `index`-th is kept: the deepest ones go round in `roots`. */
static struct python_frame *place_of(struct python_stack *stack, size_t index) {
    if (index < PYTHON_LEAF_FRAMES)
        return &stack->frames[index];
    return &stack->roots[(index - PYTHON_LEAF_FRAMES) % PYTHON_ROOT_FRAMES];
}

/* The frame met last was the first of its eval call. Its callees learn that in gather_frames. */
static void anchor_eval_call(struct walk *walk, uintptr_t anchor) {
    if (walk->found == 0)
        return;
    struct python_frame *frame = place_of(walk->stack, walk->found - 1);
    if (frame->anchor == 0)
        frame->anchor = anchor;
    /* The frame may be left out with the middle of the stack, while its callees are kept. */
    struct python_frame *last_leaf = &walk->stack->frames[PYTHON_LEAF_FRAMES - 1];
    if (walk->found > PYTHON_LEAF_FRAMES && last_leaf->anchor == 0)
        last_leaf->anchor = anchor;
}

/* On 3.11 the anchor is the eval call's _PyCFrame, and these have a chain of their own. */
static void follow_cframe(struct walk *walk, const _PyInterpreterFrame *frame) {
#if !HAS_ENTRY_FRAMES
    if (!is_entry(frame))
        return;
    uintptr_t anchor = walk->cframe, previous = 0, its_frame = 0;
    anchor_eval_call(walk, anchor ? anchor : NO_ANCHOR);
    bool sound = anchor && READ_FIELD(walk->memory, _PyCFrame, anchor, previous, &previous) &&
                 previous > anchor && previous - anchor < MAX_C_STACK_SPAN &&
                 READ_FIELD(walk->memory, _PyCFrame, previous, current_frame, &its_frame);
    /* A generator that is thrown into links itself in without a _PyCFrame, but then is current. */
    walk->cframe = sound && its_frame == (uintptr_t)frame->previous ? previous : 0;
#else
    (void)walk, (void)frame;
#endif
}

/* An entry frame lies on the C stack, so its start or all of it may have been moved. */
static const void *read_moved_frame(struct walk *walk, uintptr_t address, char *buffer) {
    size_t offset = address - walk->suspended->moved_from;
    size_t moved = walk->suspended->moved_size - offset;
    moved = moved < FRAME_HEADER_SIZE ? moved : FRAME_HEADER_SIZE;
    bool is_read =
        memory_read_checked(walk->memory, walk->suspended->moved_to + offset, buffer, moved) &&
        memory_read_checked(walk->memory, address + moved, buffer + moved,
                            FRAME_HEADER_SIZE - moved);
    return is_read ? buffer : NULL;
}

static inline const _PyInterpreterFrame *read_frame(struct walk *walk, uintptr_t address,
                                                    bool proven) {
    void *buffer = walk->stack->buffers[0];
    if (walk->suspended && address - walk->suspended->moved_from < walk->suspended->moved_size)
        return read_moved_frame(walk, address, buffer);
    /* The likeliest junk, which may point into memory that another thread is unmapping. */
    if (HAS_CFRAME && !proven && address == walk->top &&
        !memory_is_direct(walk->memory, address, FRAME_HEADER_SIZE))
        return address % 8 == 0 && memory_copy(address, buffer, FRAME_HEADER_SIZE) ? buffer : NULL;
    return look_at(walk->memory, address, FRAME_HEADER_SIZE, buffer, proven);
}

/* The first pass. Returns whether the chain is whole. */
static bool follow_links(struct walk *walk, uintptr_t address) {
    struct chunk chunk = walk->newest, older = read_chunk(walk->memory, chunk.previous, 0);
    uintptr_t outermost = 0, cycle_anchor = 0;
    walk->found = walk->first_on_data_stack = walk->first_generator = 0;
    walk->stack->cut_at = SIZE_MAX;
    for (size_t link = 1; address && address != walk->base_frame; link++) {
        if (link > MAX_LINKS) {
            walk->stack->cut_at = MAX_PYTHON_FRAMES;
            return true;
        }
        if (address == walk->unmet_caller)
            walk->unmet_caller = 0;
        if (address == walk->outer_frame) { /* the newest eval call may have marked no frame yet */
            walk->cframe = walk->outer_cframe;
            walk->doubts_cframe = false;
        }
        if (address == cycle_anchor)
            return false;
        if ((link & (link - 1)) == 0)
            cycle_anchor = address;
        if (!chunk_holds(&chunk, address) && chunk_holds(&older, address)) {
            walk->memory->syscalls_left += 2;
            chunk = older;
            older = read_chunk(walk->memory, chunk.previous, 0);
        }
        bool on_data_stack = chunk_holds(&chunk, address);
        const _PyInterpreterFrame *frame = read_frame(walk, address, on_data_stack);
        if (!frame)
            return false;
        if (frame_is_entry_frame(frame) && !on_data_stack) {
            anchor_eval_call(walk, address);
        } else if (on_data_stack || frame->owner == FRAME_OWNED_BY_GENERATOR) {
            if (on_data_stack && outermost >= chunk.start && outermost <= address)
                return false; /* callers lie below their callees */
            if (on_data_stack)
                outermost = address;
            uintptr_t *first = on_data_stack ? &walk->first_on_data_stack : &walk->first_generator;
            *first = *first ? *first : address;
            *place_of(walk->stack, walk->found++) = (struct python_frame){
                .address = address,
                .code = frame_code(frame),
                .context = {(uintptr_t)frame->f_globals, frame_function(frame)},
                .instruction_address = frame_instruction(frame),
                .bytecode_copy = frame_bytecode_copy(frame),
                .on_data_stack = on_data_stack,
                .opens_chunk = address == chunk.start,
            };
            prefetch(frame_code(frame), CODE_HEADER_SIZE);
            follow_cframe(walk, frame);
        } else if (link > 1 || address != chunk.live_end) {
            return false; /* the exception is a frame that was popped but is not yet unlinked */
        }
        address = (uintptr_t)frame->previous;
    }
    bool nothing_to_find = !chunk.previous && chunk.live_end == chunk.start;
    return nothing_to_find || (outermost == chunk.start && !chunk.previous);
}

static inline const PyCodeObject *read_code(struct walk *walk, uintptr_t address, bool proven) {
    const PyCodeObject *code =
        look_at(walk->memory, address, CODE_HEADER_SIZE, walk->stack->buffers[1], proven);
    if (!code || !is_instance(code, &PyCode_Type))
        return NULL;
#if !PYTHON_AT_LEAST(12)
    /* 3.11 releases a frame's code before it unlinks the frame. */
    if ((size_t)code->ob_base.ob_base.ob_refcnt - 1 > UINT32_MAX)
        return NULL;
#endif
    return code;
}

/* Index of the instruction: -1 or less than _co_firsttraceable before the function has begun. */
static intptr_t instruction_index(struct walk *walk, const struct python_frame *frame,
                                  const PyCodeObject *code) {
    uintptr_t bytecode = frame->code + CODE_HEADER_SIZE;
#if defined(Py_GIL_DISABLED) && PYTHON_AT_LEAST(14)
    uintptr_t copy = (uintptr_t)code->co_tlbc + offsetof(_PyCodeArray, entries) +
                     (size_t)frame->bytecode_copy * sizeof(char *);
    walk->memory->syscalls_left++;
    if (frame->bytecode_copy && !memory_read_word(walk->memory, copy, &bytecode))
        return INTPTR_MAX;
#else
    (void)walk, (void)code;
#endif
    return (intptr_t)(frame->instruction_address - bytecode) / 2;
}

/* The last frame of the data stack whose function has begun, found without following any link. */
static uintptr_t last_running_frame(struct walk *walk, struct chunk chunk) {
    uintptr_t running = 0, address = chunk.start;
    for (int i = 0; i < MAX_CHUNK_FRAMES && chunk_holds(&chunk, address); i++) {
        const _PyInterpreterFrame *frame = read_frame(walk, address, true);
        if (!frame)
            break;
        struct python_frame found = {.code = frame_code(frame),
                                     .instruction_address = frame_instruction(frame),
                                     .bytecode_copy = frame_bytecode_copy(frame)};
        walk->memory->syscalls_left += 2;
        const PyCodeObject *code = read_code(walk, found.code, false);
        if (!code)
            break;
        intptr_t index = instruction_index(walk, &found, code);
        if (index > code->_co_firsttraceable && index < item_count(code))
            running = address;
        address += code_frame_size(code);
    }
    walk->stack->partial |= chunk_holds(&chunk, address);
    return running;
}

/* The frame of the innermost running generator that is left in the chain of exception states. */
static uintptr_t next_running_generator(struct walk *walk) {
    walk->memory->syscalls_left += 2 * MAX_EXCEPTION_STATES;
    for (int i = 0; i < MAX_EXCEPTION_STATES; i++) {
        uintptr_t state = walk->exception_state, type;
        uintptr_t owner = state - offsetof(PyGenObject, gi_exc_state);
        if (!READ_FIELD(walk->memory, _PyErr_StackItem, state, previous_item,
                        &walk->exception_state) ||
            !walk->exception_state) /* the last is the thread's own */
            return 0;
        if (READ_FIELD(walk->memory, PyObject, owner, ob_type, &type) && is_generator_type(type))
            return owner + offsetof(PyGenObject, gi_iframe);
    }
    return 0;
}

/* On 3.11, an eval call that is only beginning has published a _PyCFrame but run no frame. */
static uintptr_t running_cframe(struct walk *walk, uintptr_t cframe) {
#if !HAS_ENTRY_FRAMES
    const _PyInterpreterFrame *top = read_frame(walk, walk->top, false);
    if (!top || (is_entry(top) && !READ_FIELD(walk->memory, _PyCFrame, cframe, previous, &cframe)))
        return 0;
#else
    (void)walk;
#endif
    return cframe;
}

/* The innermost generator may be on its way in or out, and have no caller. */
static void find_leaf_without_links(struct walk *walk, uintptr_t cframe) {
    uintptr_t last = last_running_frame(walk, walk->newest);
    if (!last)
        last = last_running_frame(walk, read_chunk(walk->memory, walk->newest.previous, 0));
    uintptr_t inner = next_running_generator(walk), outer = next_running_generator(walk);
    const uintptr_t leaves[] = {inner, outer, last};
    cframe = running_cframe(walk, cframe);
    for (size_t i = 0; i < 3; i++) {
        walk->cframe = cframe;
        walk->unmet_caller = i == 0 ? outer : 0;
        if (leaves[i] && follow_links(walk, leaves[i]) && !walk->unmet_caller &&
            walk->first_on_data_stack == last) {
            walk->stack->partial |=
                walk->first_generator != inner && walk->first_generator != outer;
            if (!HAS_ENTRY_FRAMES && walk->doubts_cframe) { /* better no anchor than a false one */
                walk->cframe = 0;
                follow_links(walk, leaves[i]);
            }
            return;
        }
    }
    walk->stack->partial = true;
    walk->stack->cut_at = SIZE_MAX;
    walk->found = 0;
}

/* Put the kept frames in one row, and give each the anchor of its eval call. */
static void gather_frames(struct walk *walk) {
    struct python_stack *stack = walk->stack;
    stack->count = walk->found < MAX_PYTHON_FRAMES ? walk->found : MAX_PYTHON_FRAMES;
    size_t left_out = walk->found - stack->count;
    if (left_out && stack->cut_at == SIZE_MAX)
        stack->cut_at = PYTHON_LEAF_FRAMES;
    else if (stack->cut_at != SIZE_MAX) /* the root was never reached */
        stack->cut_at = stack->count =
            stack->count < PYTHON_LEAF_FRAMES ? stack->count : PYTHON_LEAF_FRAMES;
    for (size_t i = PYTHON_LEAF_FRAMES; i < stack->count; i++)
        stack->frames[i] = *place_of(stack, i + left_out);
    uintptr_t anchor = NO_ANCHOR;
    for (size_t i = stack->count; i-- > 0;) {
        if (stack->frames[i].anchor)
            anchor = stack->frames[i].anchor;
        stack->frames[i].anchor = anchor;
    }
}

static void find_key(struct walk *walk, struct python_frame *frame, const PyCodeObject *code) {
    frame->key = pycode_key(walk->memory, frame->code, code, &frame->context, frame->is_proven);
    walk->stack->partial |= frame->key == 0;
}

/* The second pass. Returns false if the leaf is a new frame whose link to its caller is stale. */
static bool name_frames(struct walk *walk) {
    struct python_stack *stack = walk->stack;
    uintptr_t next_on_data_stack = 0;
    bool leaf_is_stale = false;
    for (size_t i = stack->count; i-- > 0;) {
        struct python_frame *frame = &stack->frames[i];
        bool in_place = frame->opens_chunk || frame->address == next_on_data_stack;
        bool proven = in_place && i > 0;
        if (!proven)
            walk->memory->syscalls_left += 8;
        const PyCodeObject *code = read_code(walk, frame->code, proven);
        if (!code) {
            stack->partial |= i > 0; /* at the leaf, it is just a frame on its way in or out */
            continue;
        }
        intptr_t index = instruction_index(walk, frame, code);
        bool in_range = index >= -1 && index < item_count(code);
        if (frame->on_data_stack && (proven || in_range))
            next_on_data_stack = frame->address + code_frame_size(code);
        leaf_is_stale =
            i == 0 && frame->on_data_stack && !in_place && index <= code->_co_firsttraceable;
        if (leaf_is_stale)
            break;
        bool is_shim = code->_co_firsttraceable >= item_count(code);
        bool has_begun = index >= code->_co_firsttraceable || !frame->on_data_stack;
        if (is_shim || (in_range ? !has_begun : i == 0) || pycode_is_hidden(frame->code))
            continue;
        frame->instruction = in_range && index >= 0 ? (uint32_t)index : NO_INSTRUCTION;
        frame->is_proven = proven && !walk->memory->foreign;
        frame->renders_node =
            code->co_argcount > 0 && (uintptr_t)code->co_name == interned.render_annotated;
        if (frame->is_proven)
            pycode_prefetch(code);
        else
            find_key(walk, frame, code);
    }
    /* Apart from the loop above, so that the processor fetches what all of them need at once. */
    for (size_t i = 0; i < stack->count; i++)
        if (stack->frames[i].is_proven)
            find_key(walk, &stack->frames[i], (const PyCodeObject *)stack->frames[i].code);
    return !leaf_is_stale;
}

__attribute__((noinline)) void pyframes_read(struct python_stack *stack, struct memory *memory,
                                             uintptr_t state) {
    struct walk walk = {.stack = stack, .memory = memory};
    stack->count = 0;
    stack->cut_at = SIZE_MAX;
    stack->partial = false;
    if (!state || !read_thread_state(&walk, state))
        return;
    uintptr_t cframe = walk.cframe;
    if (follow_links(&walk, walk.top) && !walk.unmet_caller) {
        gather_frames(&walk);
        if (name_frames(&walk))
            return;
    }
    stack->partial = false;
    find_leaf_without_links(&walk, cframe);
    gather_frames(&walk);
    if (!name_frames(&walk))
        stack->partial = true;
}

__attribute__((noinline)) void pyframes_read_suspended(struct python_stack *stack,
                                                       struct memory *memory,
                                                       const struct suspended_stack *suspended) {
    struct walk walk = {.stack = stack, .memory = memory, .suspended = suspended};
    stack->count = 0;
    stack->partial = false;
    walk.newest = read_chunk(memory, suspended->chunk, suspended->chunk_top);
    if (follow_links(&walk, suspended->frame)) {
        gather_frames(&walk);
        name_frames(&walk);
    }
}

struct frame pyframes_glimpse(struct python_stack *stack, struct memory *memory, uintptr_t state) {
    struct walk walk = {.stack = stack, .memory = memory};
    struct frame found = {0, NO_INSTRUCTION, frame_tag(KIND_PYTHON, ROLE_LEAF, 0)};
    for (int attempt = 0; attempt < GLIMPSE_ATTEMPTS && read_thread_state(&walk, state);
         attempt++) {
        const _PyInterpreterFrame *frame = read_frame(&walk, walk.top, false);
        if (frame && frame_is_entry_frame(frame))
            frame = read_frame(&walk, (uintptr_t)frame->previous, false);
        const PyCodeObject *code = frame ? read_code(&walk, frame_code(frame), false) : NULL;
        if (!code || code->_co_firsttraceable >= item_count(code))
            continue;
        const PyObject *name = code->co_qualname;
        uint32_t version = code_version(code);
        struct code_context context = {(uintptr_t)frame->f_globals, frame_function(frame)};
        uint64_t key = pycode_key(memory, frame_code(frame), code, &context, false);
        /* The frame has moved on by now. What matters is that its code was alive throughout. */
        code = read_code(&walk, frame_code(frame), false);
        if (key && code && code->co_qualname == name && code_version(code) == version) {
            found.key = key;
            break;
        }
    }
    return found;
}
