#include "store/frames.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpython/pystate.h"
#include "modules/modules.h"
#include "store/codes.h"
#include "store/entries.h"

enum {
    MAX_BYTES = 32 << 20,
    FIRST_SLOTS = 1 << 10,
    MAX_SLOTS = 1 << 17,
    MODULE_SLOTS = 256,
};

struct table frame_table, code_table, module_table;
uint64_t frame_sweeps = 1;

/* The ids of frames as the handler gives them, so that a known one costs a single look. */
static struct slot {
    struct frame frame;
    uint32_t id;
} *slots;
static size_t slot_count, slots_used;

static struct {
    uint32_t loaded, interned;
} module_ids[MODULE_SLOTS];

static struct sp_buffer scratch;

static uint32_t intern_scratch(struct table *table) {
    uint32_t id = scratch.failed ? 0 : table_intern(table, scratch.data, scratch.size);
    buffer_empty(&scratch);
    return id;
}

/* Stands in for the module's name where the globals have none. */
static struct bytes stem_of(struct bytes file) {
    if (!file.size)
        return LITERAL("");
    const char *end = file.data + file.size, *slash = memrchr(file.data, '/', file.size);
    const char *start = slash ? slash + 1 : file.data;
    const char *dot = memrchr(start, '.', (size_t)(end - start));
    return (struct bytes){start, (size_t)((dot && dot > start ? dot : end) - start)};
}

static uint32_t intern_code(const struct bytes texts[CODE_TEXTS], int64_t first_line) {
    struct bytes module = texts[CODE_MODULE].size ? texts[CODE_MODULE] : stem_of(texts[CODE_FILE]);
    struct bytes strings[] = {module, texts[CODE_NAME], texts[CODE_FILE]};
    entry_put(&scratch, TAG_CODE, &first_line, sizeof first_line, strings, CODE_TEXTS);
    return intern_scratch(&code_table);
}

static uint32_t id_of_code(struct code *code) {
    if (code->interned_at != frame_sweeps || !code->id) {
        struct bytes texts[CODE_TEXTS];
        code->id = code_texts(code, texts) ? intern_code(texts, code_first_line(code)) : 0;
        code->interned_at = frame_sweeps;
    }
    return code->id;
}

static uint32_t intern_module(const struct module_info *info) {
    NUMBERS {
        uint64_t bias, start, end, file_offset, generation, inode;
        uint8_t holds_interpreter;
    } numbers = {info->bias,
                 info->start,
                 info->end,
                 info->file_offset,
                 info->id,
                 info->inode,
                 pystate_eval_address() - info->start < info->end - info->start};
    char build_id[2 * sizeof info->build_id + 1];
    for (size_t i = 0; i < info->build_id_size; i++)
        snprintf(build_id + 2 * i, 3, "%02x", info->build_id[i]);
    struct bytes strings[] = {{info->path, strlen(info->path)},
                              {build_id, 2 * info->build_id_size},
                              {(const char *)info->image, info->image_size}};
    entry_put(&scratch, TAG_MODULE, &numbers, sizeof numbers, strings, 3);
    return intern_scratch(&module_table);
}

static uint32_t id_of_module(uint32_t loaded) {
    size_t slot = loaded % MODULE_SLOTS;
    if (loaded && module_ids[slot].loaded != loaded) {
        const struct module_info *info = modules_describe(loaded);
        module_ids[slot].loaded = loaded;
        module_ids[slot].interned = info ? intern_module(info) : 0;
    }
    return loaded ? module_ids[slot].interned : 0;
}

static uint32_t intern(struct stored_frame frame) {
    return table_intern(&frame_table, &frame, sizeof frame);
}

static uint32_t intern_line(uint32_t code, uint32_t line) {
    return code ? intern((struct stored_frame){.owner = code, .detail = line, .kind = KIND_PYTHON})
                : 0;
}

static uint32_t intern_new(const struct frame *frame) {
    if (frames_bytes() > MAX_BYTES)
        return 0;
    enum kind kind = frame_kind(frame);
    if (kind != KIND_PYTHON && kind != KIND_BUILTIN)
        return intern((struct stored_frame){frame->key, id_of_module(frame_module(frame)),
                                            frame->detail, kind, frame_role(frame)});
    struct code *code = codes_find(frame->key);
    if (!code || !id_of_code(code))
        return 0;
    if (kind == KIND_PYTHON)
        return intern_line(code->id, code_line(code, frame->detail));
    uint64_t function = code->record.function;
    return intern((struct stored_frame){function, id_of_module(modules_find(function)), code->id,
                                        kind, frame_role(frame)});
}

static size_t first_slot(const struct frame *frame) {
    uint64_t hash = hash_mix(hash_mix(0, frame->key), (uint64_t)frame->tag << 32 | frame->detail);
    return hash & (slot_count - 1);
}

/* The slot that has this frame, or else the empty one that it would take. */
static struct slot *slot_of(const struct frame *frame) {
    size_t index = first_slot(frame);
    while (slots[index].id && memcmp(&slots[index].frame, frame, sizeof *frame) != 0)
        index = (index + 1) & (slot_count - 1);
    return &slots[index];
}

static void forget_slots(void) {
    memset(slots, 0, slot_count * sizeof *slots);
    slots_used = 0;
}

static void make_room_in_slots(void) {
    struct slot *old = slots;
    struct slot *larger = slot_count < MAX_SLOTS ? calloc(2 * slot_count, sizeof *slots) : NULL;
    if (!larger) {
        forget_slots();
        return;
    }
    slots = larger;
    slot_count *= 2;
    for (size_t i = 0; i < slot_count / 2; i++)
        if (old[i].id)
            *slot_of(&old[i].frame) = old[i];
    free(old);
}

static uint32_t id_of(struct frame frame, int64_t time_ns) {
    if (frame_kind(&frame) == KIND_MARKER)
        return frames_marker((enum marker)frame.key);
    /* Its library may have been loaded just before the sample, and be known by now. */
    if (frame_kind(&frame) == KIND_NATIVE && frame_module(&frame) == 0)
        frame.tag =
            frame_tag(KIND_NATIVE, frame_role(&frame), modules_find_as_of(frame.key, time_ns));
    struct slot *slot = slot_of(&frame);
    if (slot->id)
        return slot->id;
    uint32_t id = intern_new(&frame);
    if (!id)
        return frames_marker(MARKER_LOST);
    *slot = (struct slot){frame, id};
    if (++slots_used > slot_count / 4 * 3)
        make_room_in_slots();
    return id;
}

void frames_intern(const struct frame *frames, size_t count, int64_t time_ns, uint32_t *ids) {
    for (size_t i = 0; i < count; i++) /* the slots are mostly out of the processor's caches */
        __builtin_prefetch(&slots[first_slot(&frames[i])]);
    for (size_t i = 0; i < count; i++)
        ids[i] = id_of(frames[i], time_ns);
}

uint32_t frames_intern_line(const struct bytes texts[CODE_TEXTS], int64_t first_line,
                            uint32_t line) {
    uint32_t id =
        frames_bytes() > MAX_BYTES ? 0 : intern_line(intern_code(texts, first_line), line);
    return id ? id : frames_marker(MARKER_LOST);
}

bool frames_texts(uint32_t id, struct bytes texts[CODE_TEXTS]) {
    const struct stored_frame *frame = frames_get(id);
    if (frame->kind == KIND_PYTHON)
        entry_strings(table_key(&code_table, frame->owner).data, sizeof(int64_t), texts,
                      CODE_TEXTS);
    return frame->kind == KIND_PYTHON;
}

size_t frames_bytes(void) {
    return frame_table.bytes + code_table.bytes + module_table.bytes;
}

bool frames_prepare(void) {
    if (!slots && (slots = calloc(FIRST_SLOTS, sizeof *slots)))
        slot_count = FIRST_SLOTS;
    for (enum marker marker = 0; marker < MARKERS; marker++)
        if (!intern((struct stored_frame){.owner = marker, .kind = KIND_MARKER}))
            return false;
    return slots != NULL;
}

static void forget_ids(void) {
    memset(module_ids, 0, sizeof module_ids);
    frame_sweeps++;
}

void frames_sweep(void) {
    for (enum marker marker = 0; marker < MARKERS; marker++)
        table_mark(&frame_table, frames_marker(marker));
    table_sweep(&frame_table);
    FOR_EACH_ID (id, &frame_table) {
        const struct stored_frame *frame = frames_get(id);
        if (frame->kind == KIND_PYTHON)
            table_mark(&code_table, frame->owner);
        if (frame->kind == KIND_BUILTIN)
            table_mark(&code_table, frame->detail);
        if ((frame->kind == KIND_NATIVE || frame->kind == KIND_BUILTIN) && frame->owner)
            table_mark(&module_table, frame->owner);
    }
    table_sweep(&code_table);
    table_sweep(&module_table);
    forget_slots();
    forget_ids();
}

void frames_clear(void) {
    table_clear(&frame_table);
    table_clear(&code_table);
    table_clear(&module_table);
    free(slots);
    slots = NULL;
    slot_count = slots_used = 0;
    forget_ids();
}
