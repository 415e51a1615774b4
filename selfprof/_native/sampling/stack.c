#include "sampling/stack.h"

#include <string.h>

#include "base/ring.h"
#include "cpython/callees.h"
#include "cpython/greenlets.h"
#include "cpython/labels.h"
#include "cpython/progress.h"
#include "cpython/pystate.h"
#include "modules/modules.h"

static size_t stack_size(void) {
    return (sizeof(struct stack) + unwind_scratch_size() + 63) & ~(size_t)63;
}

struct stack *stack_allocate(size_t count) {
    return allocate_pages(count * stack_size());
}

struct stack *stack_at(struct stack *first, size_t index) {
    return (struct stack *)((char *)first + index * stack_size());
}

static struct frame *add_native(struct frame *out, const struct native_frame *native,
                                enum role role) {
    *out = (struct frame){native->address, native->function_offset,
                          frame_tag(KIND_NATIVE, role, native->module)};
    return out + 1;
}

static inline struct frame *add_python(struct frame *out, const struct python_stack *python,
                                       size_t index) {
    const struct python_frame *frame = &python->frames[index];
    if (index == 0 && python->partial)
        *out++ = marker_frame(MARKER_PARTIAL);
    if (frame->callee.key)
        *out++ = frame->callee;
    if (frame->key)
        *out++ =
            (struct frame){frame->key, frame->instruction, frame_tag(KIND_PYTHON, ROLE_LEAF, 0)};
    if (index + 1 == python->cut_at)
        *out++ = marker_frame(MARKER_TRUNCATED);
    return out;
}

/* Generated code, which is in no module, may stand for the eval call that entered it. */
static bool can_be_eval(const struct native_frame *native) {
    static _Atomic uint32_t interpreter;
    if (!interpreter) {
        struct snapshot *snapshot = modules_acquire();
        const struct code_range *range = modules_search(snapshot, pystate_eval_address());
        interpreter = range ? range->module->info.id : 0;
        modules_release(snapshot);
    }
    return native->module == interpreter || native->module == 0;
}

/* How far the merging has come. */
struct merged {
    struct frame *end;
    size_t python_count;
};

/* Each eval call leaves an anchor on the C stack, and its Python frames go just before the native
 * frame that holds the anchor. */
static struct merged interleave(struct stack *stack) {
    const struct python_stack *python = &stack->python;
    struct frame *out = stack->frames;
    struct merged sound = {out, 0};
    size_t placed = 0, shown = python->count;
    while (shown && !python->frames[shown - 1].key)
        shown--;             /* a launcher's frames are hidden */
    bool mismatched = false; /* as in a greenlet's switch, where the C stack is another's */
    for (size_t i = 0; i < stack->native_count && !mismatched; i++) {
        const struct native_frame *native = &stack->native[i];
        /* An eval call that is returning, or was stepped over, has its anchor a little lower. */
        uintptr_t floor = i > 0 ? stack->native[i - 1].sp : native->sp - 4096;
        if (floor > native->sp)
            floor = native->sp; /* the callee ran on another stack */
        bool is_eval = false;
        for (; placed < python->count; placed++) {
            uintptr_t anchor = python->frames[placed].anchor;
            if (anchor < floor || anchor >= native->cfa)
                break;
            is_eval = anchor >= native->sp;
            out = add_python(out, python, placed);
        }
        enum role outside = placed == 0 ? ROLE_LEAF : placed < shown ? ROLE_BETWEEN : ROLE_ROOT;
        out = add_native(out, native, is_eval ? ROLE_EVAL : outside);
        mismatched = is_eval && !can_be_eval(native);
        if (is_eval && !mismatched)
            sound = (struct merged){out, placed};
    }
    /* If the native stack is whole, yet some Python frames are in none of it, there is no telling
     * which of the last native frames are their callers: show none rather than a false order. */
    bool whole = stack->native_count && stack->native_stop == UNWIND_ROOT;
    if (mismatched || (whole && placed < python->count)) {
        stack->native_stop = UNWIND_NO_PROGRESS;
        return sound;
    }
    return (struct merged){out, placed};
}

/* Reads the callers of a greenlet that runs for a coroutine, and returns how many there are. Native
 * frames beyond the greenlet's own are dropped: they are partly those of an earlier switch. */
__attribute__((noinline)) static size_t read_driver(struct stack *stack) {
    const struct python_stack *python = &stack->python;
    struct suspended_stack suspended;
    if (python->count == 0 || python->cut_at != SIZE_MAX)
        return 0;
    uintptr_t anchor = python->frames[python->count - 1].anchor;
    uintptr_t top = greenlets_find_driver(&stack->memory, anchor, &suspended);
    if (!top)
        return 0;
    stack->memory.syscalls_left += 256;
    pyframes_read_suspended(&stack->driver, &stack->memory, &suspended);
    if (stack->driver.count == 0 || stack->driver.count + python->count > MAX_PYTHON_FRAMES)
        return 0;
    for (size_t i = 0; i < stack->native_count; i++) {
        if (stack->native[i].cfa > top) {
            stack->native_count = i;
            stack->native_stop = UNWIND_ROOT;
        }
    }
    return stack->driver.count;
}

void stack_complete(struct stack *stack, uintptr_t state) {
    const struct python_stack *python = &stack->python;
    stack->memory.syscalls_left += 256; /* whatever unwinding used, Python frames get their share */
    pyframes_read(&stack->python, &stack->memory, state);
    callees_find(&stack->python, &stack->memory, stack->native_count > 0);
    stack->label_size = labels_read(&stack->memory, state, stack->labels);
    stack->step = config.wall ? progress_step(&stack->memory, state) : 0;
    size_t driver_count = read_driver(stack);

    struct merged merged = interleave(stack);
    struct frame *out = merged.end;
    if (stack->native_count && stack->native_stop != UNWIND_ROOT)
        *out++ =
            marker_frame(stack->native_stop == UNWIND_DEPTH ? MARKER_TRUNCATED : MARKER_NATIVE_GAP);
    for (size_t i = merged.python_count; i < python->count; i++)
        out = add_python(out, python, i);
    for (size_t i = 0; i < driver_count; i++)
        out = add_python(out, &stack->driver, i);
    if (python->partial && python->count == 0)
        *out++ = marker_frame(MARKER_PARTIAL);
    if (out == stack->frames)
        *out++ = marker_frame(MARKER_NO_PYTHON);
    stack->frame_count = (size_t)(out - stack->frames);
    stack->caller_size = 0;
}

/* Another thread's caller may be freed at any moment, so all of it is checked. */
void stack_add_caller(struct stack *stack, const struct sample_record *caller) {
    struct sample_record *copy = &stack->caller.header;
    stack->memory.syscalls_left += 16;
    if (!caller || !config.pools ||
        !memory_read_checked(&stack->memory, (uintptr_t)caller, copy, sizeof *copy) ||
        copy->frame_count > MAX_FRAMES || copy->label_size > MAX_LABEL_BYTES || copy->caller_size)
        return;
    size_t size = sample_size(copy);
    if (memory_read_checked(&stack->memory, (uintptr_t)(caller + 1), stack->caller.rest,
                            size - sizeof *copy))
        for (stack->caller_size = size; stack->caller_size % 8; stack->caller_size++)
            ((char *)copy)[stack->caller_size] = 0;
}

size_t stack_record_size(const struct stack *stack, size_t kernel_count) {
    return sizeof(struct sample_record) +
           (kernel_count + stack->frame_count) * sizeof(struct frame) + stack->caller_size +
           stack->label_size;
}

void stack_write(const struct stack *stack, size_t kernel_count, struct sample_record *record) {
    record->frame_count = (uint32_t)(kernel_count + stack->frame_count);
    record->label_size = (uint32_t)stack->label_size;
    record->step = stack->step;
    record->step_seen_ns = stack->step ? clock_ns(CLOCK_MONOTONIC) : 0;
    struct frame *frames = (struct frame *)(record + 1);
    memcpy(frames, stack->kernel_frames, kernel_count * sizeof *frames);
    memcpy(frames + kernel_count, stack->frames, stack->frame_count * sizeof *frames);
    char *rest = (char *)(frames + record->frame_count);
    record->caller_size = stack->caller_size;
    memcpy(rest, &stack->caller, stack->caller_size);
    memcpy(rest + stack->caller_size, stack->labels, stack->label_size);
}

void stack_submit(const struct stack *stack, size_t kernel_count,
                  const struct sample_record *header) {
    size_t size = stack_record_size(stack, kernel_count);
    struct sample_record *record = ring_reserve(&sample_ring, size);
    if (!record) {
        count_lost(&counters.lost_ring_full, header->weight);
        return;
    }
    *record = *header;
    stack_write(stack, kernel_count, record);
    ring_commit(record, size, RECORD_SAMPLE);
}
