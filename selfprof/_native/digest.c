#include "digest.h"

#include <stdlib.h>
#include <string.h>

#include "codes.h"
#include "modules.h"
#include "pystate.h"
#include "ring.h"

enum {
    SLOTS = 1 << 17,
    MAX_IDS = 100000,
    EPOCH_IDS = 40000, /* with more than these, the next take ends the epoch */
    MAX_BACKLOG_BYTES = 32 << 20,
    KEPT_BUFFER_BYTES = 1 << 20,
    MODULE_SLOTS = 1024,
    NO_ID = 0, /* for a frame that could not be described; it is also the id of [lost] */
};

_Static_assert((int)SP_LOST == NO_ID, "a frame without a description shows as [lost]");

static struct sp_batch filling, taken;

static uint64_t epoch = 1;
static uint32_t next_id = SP_MARKERS, next_code_index;
static uint32_t slots[SLOTS]; /* ids, by the hash of their frames */
static struct frame frames[MAX_IDS];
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

static bool describe_frame(const struct frame *frame) {
    struct sp_frame description = {frame->key, frame_kind(frame), frame_role(frame), 0, 0};
    if (frame_kind(frame) == SP_PYTHON) {
        struct code *code = codes_find(frame->key);
        if (!code || !describe_code(code))
            return false;
        description.owner = code->index;
        description.detail = code_line(code, frame->detail);
    } else if (frame_kind(frame) == SP_NATIVE) {
        description.owner = describe_module(frame_module(frame)) ? frame_module(frame) : 0;
        description.detail = frame->detail;
    }
    char *out = extend(&filling.frames, sizeof description);
    return out && put(out, &description, sizeof description);
}

static uint32_t id_of(struct frame frame, int64_t time_ns) {
    if (frame_kind(&frame) == SP_MARKER)
        return (uint32_t)frame.key;
    /* Its library may have been loaded just before the sample, and be known by now. */
    if (frame_kind(&frame) == SP_NATIVE && frame_module(&frame) == 0)
        frame.tag =
            frame_tag(SP_NATIVE, frame_role(&frame), modules_find_as_of(frame.key, time_ns));
    size_t slot =
        hash_mix(hash_mix(0, frame.key), (uint64_t)frame.tag << 32 | frame.detail) % SLOTS;
    for (; slots[slot]; slot = (slot + 1) % SLOTS)
        if (memcmp(&frames[slots[slot]], &frame, sizeof frame) == 0)
            return slots[slot];
    if (next_id == MAX_IDS || !describe_frame(&frame))
        return NO_ID;
    frames[next_id] = frame;
    return slots[slot] = next_id++;
}

void digest_sample(const struct sample_record *record) {
    size_t start = filling.heap.size, stack_size = record->frame_count * sizeof(uint32_t);
    char *out = extend(&filling.heap, stack_size + record->label_size);
    struct sp_sample *sample = out ? extend(&filling.samples, sizeof *sample) : NULL;
    if (!sample) {
        filling.heap.size = start;
        count_lost(&counters.lost_backlog_full, record->weight);
        return;
    }
    const struct frame *stack = (const struct frame *)(record + 1);
    for (size_t i = 0; i < record->frame_count; i++)
        out = put(out, &(uint32_t){id_of(stack[i], record->time_ns)}, sizeof(uint32_t));
    put(out, stack + record->frame_count, record->label_size);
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
    return sample_ring.tail - began;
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
    if (next_id > SP_MARKERS)
        memset(slots, 0, sizeof slots);
    memset(described_modules, 0, sizeof described_modules);
    epoch++;
    next_id = SP_MARKERS;
    next_code_index = 0;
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
    taken.ends_epoch = next_id > EPOCH_IDS;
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
