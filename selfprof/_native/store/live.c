#include "store/live.h"

#include <string.h>

#include "base/ring.h"
#include "heap/allocations.h"
#include "heap/duty.h"
#include "heap/object_types.h"
#include "store/label_sets.h"
#include "store/requests.h"

/* A block waits this long for its type: most are freed by then, and the rest are filled in. */
#define TYPE_AFTER (2 * MILLISECOND)

struct live_block {
    struct row row;
    uintptr_t address;
    size_t size;
    uint64_t born, relabelled; /* the numbers of those changes */
    bool has_type;             /* or has been found to have none */
};

static struct table blocks = {.value_size = sizeof(struct live_block)}; /* by slot */
static struct moment *moments;
static uint64_t changes;
static bool any_unfinished; /* some block lacks its type, or the labels of its request */

#define FOR_EACH_MOMENT(it) for (struct moment *it = moments; it; it = it->next)

static struct live_block *block_at(uint32_t id) {
    return table_value(&blocks, id);
}

static int32_t slot_of_block(uint32_t id) {
    return *(const int32_t *)table_key(&blocks, id).data;
}

static void move_to_now(struct moment *moment, int64_t bytes) {
    moment->number = changes;
    moment->bytes = bytes;
    buffer_empty(&moment->freed);
}

static void offer_peak(int64_t bytes) {
    FOR_EACH_MOMENT (it)
        if (it->is_peak && bytes >= it->bytes)
            move_to_now(it, bytes);
}

/* A hook reserves its record before it changes the total. So if the ring is empty after this look,
 * the highest total was reached with the blocks that are known here. */
static void note_highest(void) {
    int64_t highest = blocks_highest();
    if (__atomic_load_n(&sample_ring.head, __ATOMIC_SEQ_CST) == sample_ring.tail) {
        offer_peak(highest);
        blocks_forget_highest(highest);
    }
}

void live_drop(struct moment *moment) {
    for (struct moment **link = &moments; *link; link = &(*link)->next) {
        if (*link == moment) {
            *link = moment->next;
            break;
        }
    }
    buffer_free(&moment->freed);
}

/* The total may be ahead of the records that have been drained, so a peak starts from nothing
 * until a record, or an empty ring, says what it is. */
void live_follow(struct moment *moment, bool is_peak) {
    live_drop(moment);
    *moment = (struct moment){.next = moments, .is_peak = is_peak, .number = changes};
    moments = moment;
    note_highest();
}

bool live_has_changed(const struct moment *since) {
    FOR_EACH_MOMENT (it)
        if (it == since)
            return since->number != changes;
    return false;
}

static void remove_block(uint32_t id) {
    const struct live_block *block = block_at(id);
    FOR_EACH_MOMENT (it)
        if ((it->is_peak ? block->born : block->relabelled) <= it->number)
            buffer_put(&it->freed, &block->row, sizeof block->row);
    table_remove(&blocks, id);
    changes++;
}

static void empty_slot(int32_t slot) {
    uint32_t id = table_find(&blocks, &slot, sizeof slot);
    if (id)
        remove_block(id);
}

void live_add(const struct allocation_record *record, const struct row *row) {
    offer_peak(record->highest);
    empty_slot(record->slot); /* if it is in use, the record of that free was lost */
    uint32_t id = row && record->slot != NO_SLOT
                      ? table_intern(&blocks, &record->slot, sizeof record->slot)
                      : 0;
    if (!id)
        return;
    changes++;
    *block_at(id) = (struct live_block){
        .row = *row,
        .address = record->address,
        .size = (size_t)record->size,
        .born = changes,
        .relabelled = changes,
    };
    block_at(id)->row.values[SP_INUSE_OBJECTS] = record->objects;
    block_at(id)->row.values[SP_INUSE_SPACE] = record->bytes;
    any_unfinished = true;
}

void live_remove(const struct free_record *record) {
    offer_peak(record->highest);
    empty_slot(record->slot);
}

static bool is_still_tracked(uint32_t id) {
    return blocks_address(slot_of_block(id)) == block_at(id)->address;
}

static void add_type(uint32_t id, struct row *row) {
    static struct sp_buffer set;
    char name[TYPE_NAME_SIZE];
    if (!object_type_name(block_at(id)->address, block_at(id)->size, name) || !is_still_tracked(id))
        return;
    label_put_set(&set, row->labels);
    label_put(&set, TAG_TEXT_LABEL, LITERAL("object_type"), (struct bytes){name, strlen(name)});
    uint32_t labels = label_sets_intern(&set);
    row->labels = labels ? labels : row->labels;
}

/* Returns whether there is more to learn of it. To a stream, new labels are a new block. */
static bool finish_block(uint32_t id, int64_t now) {
    struct live_block *block = block_at(id);
    struct row row = block->row;
    if (!block->has_type && now - row.time_ns > TYPE_AFTER) {
        add_type(id, &row);
        block->has_type = true;
    }
    if (requests_label(&row))
        row.request = 0;
    if (row.labels != block->row.labels) {
        FOR_EACH_MOMENT (it)
            if (!it->is_peak && block->relabelled <= it->number)
                buffer_put(&it->freed, &block->row, sizeof block->row);
        block->relabelled = ++changes;
    }
    block->row = row;
    return !block->has_type || row.request;
}

static bool finish_peak(struct moment *peak) {
    bool unfinished = false;
    for (size_t i = 0; i < COUNT(struct row, &peak->freed); i++)
        unfinished |= !requests_label(&ITEMS(struct row, &peak->freed)[i]);
    return unfinished;
}

/* Returns whether every block could be judged. A block without a stack may have taken the slot and
 * the address of one whose free was lost, and its own free will not be recorded. */
static bool remove_freed_blocks(void) {
    bool is_settled = true;
    FOR_EACH_ID (id, &blocks) {
        int slot = slot_of_block(id);
        if (blocks_is_detached(slot))
            is_settled = false;
        else if (!is_still_tracked(id) || !blocks_get(slot).has_stack)
            remove_block(id);
    }
    return is_settled;
}

/* The record of a block's allocation may still be in the ring when its free is lost. */
static void make_up_for_lost_frees(void) {
    static bool is_due;
    static uint64_t until; /* a place in the ring */
    if (allocations_lost_a_free()) {
        is_due = true;
        until = __atomic_load_n(&sample_ring.head, __ATOMIC_SEQ_CST);
    }
    if (is_due)
        is_due = !remove_freed_blocks() || sample_ring.tail < until;
}

void live_catch_up(void) {
    duty_check();
    if (!moments)
        return;
    note_highest();
    make_up_for_lost_frees();
    if (!any_unfinished)
        return;
    any_unfinished = false;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    FOR_EACH_ID (id, &blocks)
        if (!block_at(id)->has_type || block_at(id)->row.request)
            any_unfinished |= finish_block(id, now);
    FOR_EACH_MOMENT (it)
        any_unfinished |= it->is_peak && finish_peak(it);
}

static void put_level(struct sp_buffer *rows, const struct row *block, int live, int at_peak) {
    struct row row = {.stack = block->stack, .labels = block->labels};
    row.values[SP_INUSE_OBJECTS] = live * block->values[SP_INUSE_OBJECTS];
    row.values[SP_INUSE_SPACE] = live * block->values[SP_INUSE_SPACE];
    row.values[SP_PEAK_SPACE] = at_peak * block->values[SP_INUSE_SPACE];
    if (live || at_peak)
        buffer_put(rows, &row, sizeof row);
}

static void put_freed(struct sp_buffer *rows, const struct moment *moment, int live, int at_peak) {
    for (size_t i = 0; i < COUNT(struct row, &moment->freed); i++)
        put_level(rows, &ITEMS(struct row, &moment->freed)[i], live, at_peak);
}

void live_list_changes(const struct moment *since, const struct moment *peak,
                       struct sp_buffer *rows) {
    if (since && since->number == changes && peak->number == changes)
        return;
    FOR_EACH_ID (id, &blocks) {
        const struct live_block *block = block_at(id);
        put_level(rows, &block->row, !since || block->relabelled > since->number,
                  -(block->born > peak->number));
    }
    if (since)
        put_freed(rows, since, -1, 0);
    put_freed(rows, peak, 0, 1);
}

void live_mark(void) {
    FOR_EACH_ID (id, &blocks)
        row_mark(&block_at(id)->row);
    FOR_EACH_MOMENT (it)
        for (size_t i = 0; i < COUNT(struct row, &it->freed); i++)
            row_mark(&ITEMS(struct row, &it->freed)[i]);
}

void live_clear(void) {
    table_clear(&blocks);
}
