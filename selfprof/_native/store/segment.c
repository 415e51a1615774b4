#include "store/segment.h"

#include <string.h>

#include "store/frames.h"
#include "store/label_sets.h"

enum {
    RECORD_ROWS = 512, /* few enough for Python to read a record in one hold of the GIL */
    RECORD_BYTES = 256 << 10,
    MAX_UNNAMED = 1 << 14,
    TICK_NS = 10000,
};

static const char *const marker_names[MARKERS] = {
    [MARKER_LOST] = "[lost]",
    [MARKER_UNSAMPLED] = "[unsampled]",
    [MARKER_SELFPROF] = "[selfprof]",
    [MARKER_TRUNCATED] = "[truncated]",
    [MARKER_NATIVE_GAP] = "[native gap]",
    [MARKER_PARTIAL] = "[partial]",
    [MARKER_NO_PYTHON] = "[no Python frames]",
    [MARKER_AWAITING] = "[awaiting]",
    [MARKER_POOL] = "[pool]",
    [MARKER_REQUESTS] = "[requests]",
};

/* The columns of the record that is being made, as arrays of int64_t. */
enum column {
    BASES,
    SHARED,
    ADDED,
    FRAMES,
    STACKS,
    LABELS,
    VECTORS,
    STEPS,
    VALUES,
    COLUMNS
};
static struct sp_buffer columns[COLUMNS];

static void put_number(enum column column, int64_t number) {
    buffer_put(&columns[column], &number, sizeof number);
}

/* Appends an entry whose strings are the columns from `first` to `last`, and empties them. */
static void put_columns(struct segment *segment, enum tag tag, const void *numbers, size_t size,
                        enum column first, enum column last) {
    static struct sp_buffer planes[COLUMNS];
    struct bytes strings[COLUMNS];
    for (enum column it = first; it <= last; it++) {
        buffer_empty(&planes[it]);
        entry_put_column(&planes[it], ITEMS(int64_t, &columns[it]), COUNT(int64_t, &columns[it]));
        segment->output.failed |= columns[it].failed || planes[it].failed;
        strings[it] = buffer_bytes(&planes[it]);
        buffer_empty(&columns[it]);
    }
    entry_put(&segment->entries, tag, numbers, size, strings + first, last - first + 1);
}

static void end_record(struct segment *segment) {
    segment->output.failed |= segment->entries.failed;
    entries_put_record(&segment->output, buffer_bytes(&segment->entries));
    buffer_empty(&segment->entries);
}

/* Sets the id's number. Returns whether it is new, and so must be described. */
static bool number(struct segment *segment, struct numbering *numbering, uint32_t id,
                   uint32_t *result) {
    uint32_t *slot = buffer_slot(&numbering->by_id, id);
    bool is_new = slot && !*slot;
    if (is_new)
        *slot = ++numbering->count;
    if (is_new && segment->entries.size > RECORD_BYTES)
        end_record(segment);
    segment->output.failed |= !slot;
    *result = slot ? *slot - 1 : 0;
    return is_new;
}

/* For a table whose keys are entries. */
static uint32_t number_entry(struct segment *segment, struct numbering *numbering,
                             const struct table *table, uint32_t id) {
    uint32_t result;
    if (number(segment, numbering, id, &result))
        buffer_put(&segment->entries, table_key(table, id).data, table_key(table, id).size);
    return result;
}

static void put_python_frame(struct segment *segment, const struct stored_frame *frame) {
    NUMBERS {
        uint32_t code;
        int64_t line;
    } numbers = {number_entry(segment, &segment->codes, &code_table, frame->owner), frame->detail};
    entry_put(&segment->entries, TAG_PYTHON_FRAME, &numbers, sizeof numbers, NULL, 0);
}

static uint32_t number_module(struct segment *segment, uint32_t id) {
    return id ? 1 + number_entry(segment, &segment->modules, &module_table, id) : 0;
}

static void put_builtin_frame(struct segment *segment, const struct stored_frame *frame) {
    NUMBERS {
        uint32_t code, module;
        uint64_t address;
        uint8_t role;
    } numbers = {number_entry(segment, &segment->codes, &code_table, frame->detail),
                 number_module(segment, frame->owner), frame->address, (uint8_t)frame->role};
    entry_put(&segment->entries, TAG_BUILTIN_FRAME, &numbers, sizeof numbers, NULL, 0);
}

static void put_native_frame(struct segment *segment, const struct stored_frame *frame) {
    NUMBERS {
        uint32_t module;
        uint64_t address, function_start;
        uint8_t role;
    } numbers = {
        number_module(segment, frame->owner),
        frame->address,
        frame->detail == UINT32_MAX ? 0 : frame->address - frame->detail,
        (uint8_t)frame->role,
    };
    entry_put(&segment->entries, TAG_NATIVE_FRAME, &numbers, sizeof numbers, NULL, 0);
}

static void put_named_frame(struct segment *segment, const struct stored_frame *frame) {
    NUMBERS {
        uint64_t address;
        uint8_t is_kernel;
    } numbers = {frame->address, frame->kind == KIND_KERNEL};
    const char *name = frame->kind == KIND_MARKER ? marker_names[frame->owner] : "";
    entry_put(&segment->entries, TAG_NAMED_FRAME, &numbers, sizeof numbers,
              &(struct bytes){name, strlen(name)}, 1);
}

static uint32_t number_frame(struct segment *segment, uint32_t id) {
    uint32_t result;
    if (!number(segment, &segment->frames, id, &result))
        return result;
    const struct stored_frame *frame = frames_get(id);
    if (frame->kind == KIND_PYTHON)
        put_python_frame(segment, frame);
    else if (frame->kind == KIND_NATIVE)
        put_native_frame(segment, frame);
    else if (frame->kind == KIND_BUILTIN)
        put_builtin_frame(segment, frame);
    else
        put_named_frame(segment, frame);
    bool is_generated = frame->kind == KIND_NATIVE && !frame->owner && frame->role != ROLE_EVAL;
    if ((is_generated || frame->kind == KIND_KERNEL) &&
        COUNT(uint64_t, &segment->unnamed) < MAX_UNNAMED)
        buffer_put(&segment->unnamed, &frame->address, sizeof frame->address);
    return result;
}

static size_t shared_root(struct bytes a, struct bytes b) {
    const uint32_t *end_a = (const void *)(a.data + a.size),
                   *end_b = (const void *)(b.data + b.size);
    ptrdiff_t most = (ptrdiff_t)((a.size < b.size ? a.size : b.size) / sizeof *end_a), shared = 0;
    while (shared < most && end_a[-1 - shared] == end_b[-1 - shared])
        shared++;
    return (size_t)shared;
}

/* Stack 0 is the empty one, which is never written. */
static uint32_t number_stack(struct segment *segment, uint32_t id) {
    uint32_t result, base = 0;
    if (!number(segment, &segment->stacks, id, &result))
        return result + 1;
    struct bytes stack = table_key(&stack_table, id);
    size_t shared = 0;
    for (size_t i = 0; i < RECENT_STACKS && segment->recent[i]; i++) {
        size_t with_this = shared_root(stack, table_key(&stack_table, segment->recent[i]));
        if (with_this > shared) {
            shared = with_this;
            base = ITEMS(uint32_t, &segment->stacks.by_id)[segment->recent[i]];
        }
    }
    segment->recent[result % RECENT_STACKS] = id;
    size_t added = COUNT(uint32_t, &stack) - shared;
    put_number(BASES, base);
    put_number(SHARED, (int64_t)shared);
    put_number(ADDED, (int64_t)added);
    for (size_t i = 0; i < added; i++)
        put_number(FRAMES, number_frame(segment, ITEMS(const uint32_t, &stack)[i]));
    return result + 1;
}

static uint32_t number_labels(struct segment *segment, const struct description *description,
                              uint32_t id) {
    uint32_t result;
    if (number(segment, &segment->labels, id, &result)) {
        entry_put(&segment->entries, TAG_LABEL_SET, NULL, 0, NULL, 0);
        buffer_put(&segment->entries, description->labels.data, description->labels.size);
        label_put_set(&segment->entries, id);
    }
    return result;
}

/* Most rows of a window have equal values, so each distinct vector is written once. */
static uint32_t number_values(struct segment *segment, struct table *vectors, uint32_t wanted,
                              const struct row *row) {
    size_t known = vectors->count;
    uint32_t id = table_intern(vectors, row->values, sizeof row->values);
    for (enum sp_value value = 0; vectors->count > known && value < SP_VALUES; value++)
        if (wanted >> value & 1)
            put_number(VALUES, row->values[value]);
    segment->output.failed |= !id;
    return id - 1;
}

static void put_record(struct segment *segment, const struct description *description, enum tag tag,
                       struct window window, const struct row *rows, size_t count) {
    int64_t to_unix_ns = clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_MONOTONIC), first = 0, last = 0;
    struct table vectors = {0};
    for (size_t i = 0; i < count; i++) {
        int64_t tick = rows[i].time_ns ? (rows[i].time_ns + to_unix_ns) / TICK_NS : 0;
        if (i == 0)
            first = last = tick;
        put_number(STACKS, number_stack(segment, rows[i].stack));
        put_number(LABELS, number_labels(segment, description, rows[i].labels));
        put_number(VECTORS, number_values(segment, &vectors, description->values, &rows[i]));
        put_number(STEPS, tick - last);
        last = tick;
    }
    uint32_t new_stacks = (uint32_t)COUNT(int64_t, &columns[BASES]);
    if (new_stacks)
        put_columns(segment, TAG_STACKS, &new_stacks, sizeof new_stacks, BASES, FRAMES);
    NUMBERS {
        int64_t start_ns, duration_ns, system_ns, first_tick;
        uint16_t rows, vectors;
    } numbers = {
        window.start_ns + to_unix_ns, window.duration_ns, window.system_ns, first, (uint16_t)count,
        (uint16_t)vectors.count};
    put_columns(segment, tag, &numbers, sizeof numbers, STACKS, VALUES);
    end_record(segment);
    table_clear(&vectors);
}

static void forget(struct numbering *numbering) {
    buffer_free(&numbering->by_id);
    numbering->count = 0;
}

static void forget_rows(struct segment *segment) {
    forget(&segment->stacks);
    forget(&segment->labels);
    memset(segment->recent, 0, sizeof segment->recent);
    segment->row_sweeps = row_sweeps;
}

void segment_end(struct segment *segment) {
    forget(&segment->modules);
    forget(&segment->codes);
    forget(&segment->frames);
    forget_rows(segment);
    segment->begun = false;
}

bool segment_will_begin(const struct segment *segment) {
    return !segment->begun || segment->frame_sweeps != frame_sweeps;
}

static void put_levels(struct segment *segment, const struct description *description,
                       int64_t start_ns, const struct sp_buffer *levels) {
    segment->output.failed |= levels->failed;
    for (size_t done = 0, total = COUNT(struct row, levels); done < total; done += RECORD_ROWS) {
        put_record(segment, description, TAG_LEVELS, (struct window){.start_ns = start_ns},
                   ITEMS(struct row, levels) + done,
                   total - done < RECORD_ROWS ? total - done : RECORD_ROWS);
    }
}

bool segment_put_window(struct segment *segment, const struct description *description,
                        const struct window *window, const struct sp_buffer *rows,
                        const struct memory_part *memory) {
    bool begins = segment_will_begin(segment);
    if (begins) {
        segment_end(segment);
        segment->begun = true;
        segment->frame_sweeps = frame_sweeps;
        entries_put_header(&segment->output);
        entries_put_record(&segment->output, buffer_bytes(&description->preamble));
    } else if (segment->row_sweeps != row_sweeps) {
        forget_rows(segment);
        entry_put(&segment->entries, TAG_FORGET, NULL, 0, NULL, 0);
    }
    put_levels(segment, description, window->start_ns, &memory->levels);
    buffer_put(&segment->entries, memory->entries.data, memory->entries.size);
    segment->output.failed |= rows->failed || memory->entries.failed;
    struct window part = *window;
    size_t done = 0, total = COUNT(struct row, rows);
    do {
        size_t count = total - done < RECORD_ROWS ? total - done : RECORD_ROWS;
        put_record(segment, description, TAG_WINDOW, part,
                   count ? ITEMS(struct row, rows) + done : NULL, count);
        part = (struct window){.start_ns = window->start_ns};
        done += count;
    } while (done < total);
    return begins;
}

void segment_put_mark(struct sp_buffer *out, enum tag tag) {
    entries_put_header(out);
    entries_put_record(out, (struct bytes){&(char){(char)tag}, 1});
}

void segment_free(struct segment *segment) {
    segment_end(segment);
    buffer_free(&segment->output);
    buffer_free(&segment->entries);
    buffer_free(&segment->unnamed);
}
