#include "stack.h"

#include <string.h>

#include "labels.h"
#include "ring.h"

static size_t stack_size(void) {
    return (sizeof(struct stack) + unwind_scratch_size() + 63) & ~(size_t)63;
}

struct stack *stack_allocate(size_t count) {
    return allocate_pages(count * stack_size());
}

struct stack *stack_at(struct stack *first, size_t index) {
    return (struct stack *)((char *)first + index * stack_size());
}

static void add_marker(struct stack *stack, enum sp_marker marker) {
    stack->frames[stack->frame_count++] = marker_frame(marker);
}

static void add_native(struct stack *stack, const struct native_frame *native, enum sp_role role) {
    stack->frames[stack->frame_count++] = (struct frame){
        native->address, native->function_offset, frame_tag(SP_NATIVE, role, native->module)};
}

static void add_python(struct stack *stack, size_t index) {
    const struct python_frame *frame = &stack->python.frames[index];
    if (index == 0 && stack->python.partial)
        add_marker(stack, SP_PARTIAL);
    if (frame->key)
        stack->frames[stack->frame_count++] =
            (struct frame){frame->key, frame->instruction, frame_tag(SP_PYTHON, SP_LEAF, 0)};
    if (index + 1 == stack->python.cut_at)
        add_marker(stack, SP_TRUNCATED);
}

/* Each eval call leaves a marker on the C stack, and its Python frames go just before the native
 * frame that holds the marker. Returns how many Python frames found their place. */
static size_t interleave(struct stack *stack) {
    const struct python_stack *python = &stack->python;
    size_t placed = 0, sound_placed = 0, sound_count = 0, shown = python->count;
    while (shown && !python->frames[shown - 1].key)
        shown--; /* a launcher's frames are hidden */
    for (size_t i = 0; i < stack->native_count; i++) {
        const struct native_frame *native = &stack->native[i];
        /* An eval call that is returning, or was stepped over, has its marker a little lower. */
        uintptr_t floor = i > 0 ? stack->native[i - 1].sp : native->sp - 4096;
        if (floor > native->sp)
            floor = native->sp; /* the callee ran on another stack */
        bool is_eval = false;
        for (; placed < python->count; placed++) {
            uintptr_t marker = python->frames[placed].marker;
            if (marker < floor || marker >= native->cfa)
                break;
            is_eval = marker >= native->sp;
            add_python(stack, placed);
        }
        enum sp_role outside = placed == 0 ? SP_LEAF : placed < shown ? SP_BETWEEN : SP_ROOT;
        add_native(stack, native, is_eval ? SP_EVAL : outside);
        if (is_eval) {
            sound_count = stack->frame_count;
            sound_placed = placed;
        }
    }
    /* The native stack is whole, yet some Python frames are in none of it: there is no telling
     * which of the last native frames are their callers, so show none rather than a false order. */
    if (placed < python->count && stack->native_stop == UNWIND_ROOT && stack->native_count) {
        stack->frame_count = sound_count;
        stack->native_stop = UNWIND_NO_PROGRESS;
        return sound_placed;
    }
    return placed;
}

void stack_complete(struct stack *stack, uintptr_t state) {
    const struct python_stack *python = &stack->python;
    stack->memory.syscalls_left += 256; /* whatever unwinding used, Python frames get their share */
    pyframes_read(&stack->python, &stack->memory, state);
    stack->label_size = labels_read(&stack->memory, state, stack->labels);

    stack->frame_count = 0;
    size_t placed = interleave(stack);
    if (stack->native_count && stack->native_stop != UNWIND_ROOT)
        add_marker(stack, stack->native_stop == UNWIND_DEPTH ? SP_TRUNCATED : SP_NATIVE_GAP);
    for (; placed < python->count; placed++)
        add_python(stack, placed);
    if (python->partial && python->count == 0)
        add_marker(stack, SP_PARTIAL);
    if (stack->frame_count == 0)
        add_marker(stack, SP_NO_PYTHON);
}

size_t stack_record_size(const struct stack *stack, size_t kernel_count) {
    return sizeof(struct sample_record) +
           (kernel_count + stack->frame_count) * sizeof(struct frame) + stack->label_size;
}

void stack_write(const struct stack *stack, size_t kernel_count, struct sample_record *record) {
    record->frame_count = (uint32_t)(kernel_count + stack->frame_count);
    record->label_size = (uint32_t)stack->label_size;
    struct frame *frames = (struct frame *)(record + 1);
    memcpy(frames, stack->kernel_frames, kernel_count * sizeof *frames);
    memcpy(frames + kernel_count, stack->frames, stack->frame_count * sizeof *frames);
    memcpy(frames + record->frame_count, stack->labels, stack->label_size);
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
