#include "store/aggregate.h"

#include <stdlib.h>
#include <string.h>

#include "base/ring.h"
#include "cpython/pystate.h"
#include "modules/modules.h"
#include "store/codes.h"

enum {
    SLOTS = 1 << 17,
    MAX_IDS = 100000,
    EPOCH_IDS = 40000, /* with more than these, the next take ends the epoch */
    MAX_BACKLOG_BYTES = 32 << 20,
    KEPT_BUFFER_BYTES = 1 << 20,
    MODULE_SLOTS = 1024,
    HINTS = 4096,
    USUAL_RING_BYTES = 128 << 10, /* more than any one record */
    NO_ID = 0, /* for a frame that could not be described; it is also the id of [lost] */
};

_Static_assert((int)SP_LOST == NO_ID, "a frame without a description shows as [lost]");

/* Of a Python frame whose detail is a line. The handler's all have the role SP_LEAF. */
#define LINE_TAG frame_tag(SP_PYTHON, SP_ROOT, 0)

static struct sp_batch filling, taken;

static uint64_t epoch = 1;
static uint32_t next_id = SP_MARKERS, next_code_index, entry_count;
static uint32_t slots[SLOTS]; /* indexes of entries, from 1, by the hash of their frames */
static struct entry {
    struct frame frame;
    uint32_t id;
} entries[1 + MAX_IDS];
static uint32_t described_modules[MODULE_SLOTS];

/* Space for `size` more bytes, or NULL. */
static void *extend(struct sp_buffer *buffer, size_t size) {
    size_t needed = buffer->size + size;
    if (needed > buffer->capacity || !buffer->data) {
        size_t capacity = needed + needed / 2 + 4096;
        char *data = needed <= MAX_BACKLOG_BYTES ? realloc(buffer->data, capacity) : NULL;
        if (!data)
            return NULL;
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size = needed;
    return buffer->data + needed - size;
}

static char *put(char *out, const void *data, size_t size) {
    return size ? (char *)memcpy(out, data, size) + size : out;
}

static bool describe_code(struct code *code) {
    if (code->epoch == epoch)
        return true;
    size_t text_size = code_text_size(&code->record);
    char *out = extend(&filling.codes, sizeof(struct sp_code) + text_size);
    if (!out)
        return false;
    put(put(out, &code->record.code, sizeof(struct sp_code)), &code->record + 1, text_size);
    code->epoch = epoch;
    code->index = next_code_index++;
    return true;
}

static bool describe_module(uint32_t id) {
    if (id == 0 || described_modules[id % MODULE_SLOTS] == id)
        return id != 0;
    const struct module_info *info = modules_describe(id);
    if (!info)
        return false;
    struct sp_module module = {
        .bias = info->bias,
        .start = info->start,
        .end = info->end,
        .file_offset = info->file_offset,
        .inode = info->inode,
        .id = id,
        .interpreter = pystate_eval_address() - info->start < info->end - info->start,
        .sizes = {(uint32_t)strlen(info->path), info->build_id_size, (uint32_t)info->image_size},
    };
    char *out = extend(&filling.modules,
                       sizeof module + module.sizes[0] + module.sizes[1] + module.sizes[2]);
    if (!out)
        return false;
    out = put(put(out, &module, sizeof module), info->path, module.sizes[0]);
    put(put(out, info->build_id, module.sizes[1]), (const void *)info->image, module.sizes[2]);
    described_modules[id % MODULE_SLOTS] = id;
    return true;
}

/* The next id, or NO_ID. A Python frame's detail must be its line. */
static uint32_t describe_frame(const struct frame *frame) {
    struct sp_frame description = {frame->key, frame_kind(frame), frame_role(frame), 0,
                                   frame->detail};
    if (frame_kind(frame) == SP_PYTHON) {
        struct code *code = codes_find(frame->key);
        if (!code || !describe_code(code))
            return NO_ID;
        description.owner = code->index;
    } else if (frame_kind(frame) == SP_NATIVE && describe_module(frame_module(frame))) {
        description.owner = frame_module(frame);
    }
    char *out = next_id < MAX_IDS ? extend(&filling.frames, sizeof description) : NULL;
    return out && put(out, &description, sizeof description) ? next_id++ : NO_ID;
}

static size_t first_slot(const struct frame *frame) {
    return hash_mix(hash_mix(0, frame->key), (uint64_t)frame->tag << 32 | frame->detail) % SLOTS;
}

/* The slot that has this frame, or else the empty one that it would take. */
static uint32_t *slot_of(const struct frame *frame) {
    size_t slot = first_slot(frame);
    while (slots[slot] && memcmp(&entries[slots[slot]].frame, frame, sizeof *frame) != 0)
        slot = (slot + 1) % SLOTS;
    return &slots[slot];
}

static uint32_t remember(const struct frame *frame, uint32_t id) {
    if (id != NO_ID && entry_count < MAX_IDS) { /* a frame without an entry is described again */
        *slot_of(frame) = ++entry_count;
        entries[entry_count] = (struct entry){*frame, id};
    }
    return id;
}

/* The instructions of one line share an id, which the line has an entry of its own for. */
static uint32_t id_of_line(const struct frame *instruction) {
    const struct code *code = codes_find(instruction->key);
    if (!code)
        return NO_ID;
    struct frame line = {instruction->key, code_line(code, instruction->detail), LINE_TAG};
    uint32_t known = *slot_of(&line);
    return known ? entries[known].id : remember(&line, describe_frame(&line));
}

static uint32_t id_of(struct frame frame, int64_t time_ns) {
    if (frame_kind(&frame) == SP_MARKER)
        return (uint32_t)frame.key;
    /* Its library may have been loaded just before the sample, and be known by now. */
    if (frame_kind(&frame) == SP_NATIVE && frame_module(&frame) == 0)
        frame.tag =
            frame_tag(SP_NATIVE, frame_role(&frame), modules_find_as_of(frame.key, time_ns));
    uint32_t known = *slot_of(&frame);
    if (known)
        return entries[known].id;
    return remember(&frame,
                    frame_kind(&frame) == SP_PYTHON ? id_of_line(&frame) : describe_frame(&frame));
}

/* Copies the frames without the detail that nobody will see: it would only multiply the stacks. */
static size_t keep_frames(const struct sample_record *record, struct frame *out) {
    const struct frame *stack = (const struct frame *)(record + 1);
    uint32_t interpreter = modules_find(pystate_eval_address());
    size_t kept = 0;
    for (size_t i = 0; i < record->frame_count; i++) {
        struct frame frame = stack[i];
        if (!config.interpreter_frames && frame_kind(&frame) == SP_NATIVE) {
            if (frame_role(&frame) == SP_EVAL)
                continue;
            if (frame_module(&frame) == interpreter && frame.detail != UINT32_MAX)
                frame = (struct frame){frame.key - frame.detail, 0, frame.tag};
        }
        out[kept++] = frame;
    }
    return kept;
}

/* Returns how many ids it gave. The tables are mostly out of the processor's caches by now, so
 * each pass asks for what the next will need. */
static size_t number_frames(const struct sample_record *record, uint32_t *ids) {
    static struct frame stack[MAX_KERNEL_FRAMES + MAX_FRAMES];
    size_t kept = keep_frames(record, stack);
    for (size_t i = 0; i < kept; i++)
        __builtin_prefetch(&slots[ids[i] = (uint32_t)first_slot(&stack[i])]);
    for (size_t i = 0; i < kept; i++)
        __builtin_prefetch(&entries[slots[ids[i]]]);
    for (size_t i = 0; i < kept; i++)
        ids[i] = id_of(stack[i], record->time_ns);
    return kept;
}

static bool are_alike(const struct sp_sample *a, const struct sp_sample *b) {
    size_t size = a->labels_end - a->stack_start;
    return a->tid == b->tid && a->state == b->state && a->holder_frame == b->holder_frame &&
           a->holder_tid == b->holder_tid && size == b->labels_end - b->stack_start &&
           a->labels_end - a->labels_start == b->labels_end - b->labels_start &&
           memcmp(filling.heap.data + a->stack_start, filling.heap.data + b->stack_start, size) ==
               0;
}

/* Adds the batch's last sample to an earlier one like it, if one is at hand. */
static void merge_last_sample(void) {
    static uint32_t hints[HINTS]; /* indexes by hash; those of an earlier batch do no harm */
    struct sp_sample *samples = (struct sp_sample *)filling.samples.data;
    uint32_t index = (uint32_t)(filling.samples.size / sizeof *samples) - 1;
    struct sp_sample *last = &samples[index];
    uint64_t hash = hash_mix(last->tid, last->state), word;
    for (size_t at = last->stack_start; at + sizeof word <= last->labels_end; at += sizeof word) {
        memcpy(&word, filling.heap.data + at, sizeof word);
        hash = hash_mix(hash, word);
    }
    uint32_t *hint = &hints[hash % HINTS];
    if (*hint >= index || !are_alike(&samples[*hint], last)) {
        *hint = index;
        return;
    }
    samples[*hint].count += last->count;
    samples[*hint].weight += last->weight;
    samples[*hint].wall_ns += last->wall_ns;
    filling.heap.size = last->stack_start;
    filling.samples.size -= sizeof *last;
}

void digest_sample(const struct sample_record *record) {
    static uint32_t ids[MAX_KERNEL_FRAMES + MAX_FRAMES];
    size_t start = filling.heap.size, stack_size = number_frames(record, ids) * sizeof *ids;
    char *out = extend(&filling.heap, stack_size + record->label_size);
    struct sp_sample *sample = out ? extend(&filling.samples, sizeof *sample) : NULL;
    if (!sample) {
        filling.heap.size = start;
        count_lost(&counters.lost_backlog_full, record->weight);
        return;
    }
    const struct frame *labels = (const struct frame *)(record + 1) + record->frame_count;
    put(put(out, ids, stack_size), labels, record->label_size);
    *sample = (struct sp_sample){
        .time_ns = record->time_ns,
        .weight = record->weight,
        .wall_ns = record->wall_ns,
        .tid = record->tid,
        .count = record->count,
        .state = record->state,
        .stack_start = (uint32_t)start,
        .labels_start = (uint32_t)(start + stack_size),
        .labels_end = (uint32_t)filling.heap.size,
        .holder_frame = record->holder.key ? id_of(record->holder, record->time_ns) : 0,
        .holder_tid = record->holder_tid,
    };
    if (!config.timed)
        merge_last_sample();
}

size_t digest_ring(void) {
    uint64_t began = sample_ring.tail;
    uint32_t type;
    for (const void *record; sample_ring.tail - began < sample_ring.capacity &&
                             (record = ring_peek(&sample_ring, &type));) {
        if (type == RECORD_CODE)
            codes_add(record);
        else
            digest_sample(record);
        ring_release(&sample_ring);
    }
    size_t bytes = sample_ring.tail - began;
    ring_rewind(&sample_ring, USUAL_RING_BYTES);
    return bytes;
}

uint32_t digest_reserve_frames(uint32_t amount) {
    struct sp_frame *out =
        amount <= MAX_IDS - next_id ? extend(&filling.frames, amount * sizeof *out) : NULL;
    if (!out)
        return 0;
    for (uint32_t i = 0; i < amount; i++)
        out[i] = (struct sp_frame){.kind = SP_RESERVED};
    next_id += amount;
    return next_id - amount;
}

static void begin_epoch(void) {
    if (entry_count)
        memset(slots, 0, sizeof slots);
    memset(described_modules, 0, sizeof described_modules);
    epoch++;
    next_id = SP_MARKERS;
    next_code_index = entry_count = 0;
}

static void empty(struct sp_batch *batch) {
    struct sp_buffer *buffers[] = {&batch->samples, &batch->heap, &batch->frames, &batch->codes,
                                   &batch->modules};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) {
        buffers[i]->size = 0;
        if (buffers[i]->capacity > KEPT_BUFFER_BYTES) {
            free(buffers[i]->data);
            *buffers[i] = (struct sp_buffer){0};
        }
    }
}

const struct sp_batch *digest_take(void) {
    struct sp_batch spare = taken;
    taken = filling;
    filling = spare;
    empty(&filling);
    taken.ends_epoch = next_id > EPOCH_IDS || entry_count > 2 * EPOCH_IDS;
    if (taken.ends_epoch)
        begin_epoch();
    return &taken;
}

void digest_end_epoch(void) {
    empty(&filling);
    begin_epoch();
}

void digest_reset(void) {
    ring_clear(&sample_ring);
    codes_clear();
    digest_end_epoch();
}
