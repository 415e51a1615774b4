#include "store/rows.h"

#include "store/frames.h"
#include "store/label_sets.h"

/* How much may be interned between two sweeps, at least. Frames get more, since nearly all of them
 * will be met again, and a spool must then describe them afresh. */
enum {
    SPARE_STACK_BYTES = 3 << 19,
    SPARE_FRAME_BYTES = 4 << 20,
    MAX_USED_FRAME_BYTES = 12 << 20,
};

struct table stack_table;
uint64_t row_sweeps = 1;

static size_t used_stack_bytes, used_frame_bytes; /* after the last sweep */

bool row_has_any(const struct row *row, uint32_t values) {
    for (enum sp_value value = SP_SAMPLES + 1; value < SP_VALUES; value++)
        if (values >> value & 1 && row->values[value])
            return true;
    return false;
}

static struct sp_buffer set;

static void put_marker(struct sp_buffer *rows, enum marker marker, struct row row) {
    row.stack = table_intern(&stack_table, &(uint32_t){frames_marker(marker)}, sizeof(uint32_t));
    row.labels = label_sets_intern(&set);
    if (row.stack && row.labels)
        buffer_put(rows, &row, sizeof row);
}

void rows_put_marker(struct sp_buffer *rows, enum marker marker, int64_t weight, int64_t time_ns) {
    if (weight <= 0)
        return;
    if (marker == MARKER_SELFPROF)
        label_put(&set, TAG_TEXT_LABEL, LITERAL("thread"), LITERAL("selfprof"));
    put_marker(
        rows, marker,
        (struct row){.time_ns = time_ns, .values = {[SP_WEIGHT] = weight, [SP_WALL] = weight}});
}

void rows_put_lost_wait(struct sp_buffer *rows, int64_t wall_ns, int64_t time_ns) {
    if (wall_ns <= 0)
        return;
    label_put(&set, TAG_WAIT_LABEL, LITERAL("state"), LITERAL("blocked"));
    put_marker(rows, MARKER_LOST, (struct row){.time_ns = time_ns, .values[SP_WALL] = wall_ns});
}

int64_t rows_sum(const struct sp_buffer *rows, enum sp_value value) {
    int64_t sum = 0;
    for (size_t i = 0; i < COUNT(struct row, rows); i++)
        sum += ITEMS(struct row, rows)[i].values[value];
    return sum;
}

bool row_is_marker(const struct row *row, enum marker marker) {
    struct bytes frames = table_key(&stack_table, row->stack);
    return frames.size == sizeof(uint32_t) && *(uint32_t *)frames.data == frames_marker(marker);
}

void row_mark(const struct row *row) {
    table_mark(&stack_table, row->stack);
    table_mark(&label_table, row->labels);
}

static bool frames_want_sweep(void) {
    return frames_bytes() > used_frame_bytes + SPARE_FRAME_BYTES;
}

bool rows_want_sweep(void) {
    size_t bytes = stack_table.bytes + label_table.bytes;
    return bytes > used_stack_bytes + used_stack_bytes / 8 + SPARE_STACK_BYTES ||
           frames_want_sweep();
}

void rows_hasten_sweep(void) {
    used_stack_bytes = 0;
}

bool rows_sweep(void) {
    table_sweep(&stack_table);
    table_sweep(&label_table);
    used_stack_bytes = stack_table.bytes + label_table.bytes;
    row_sweeps++;
    if (!frames_want_sweep())
        return true;
    FOR_EACH_ID (id, &stack_table) {
        struct bytes stack = table_key(&stack_table, id);
        for (size_t i = 0; i < COUNT(uint32_t, &stack); i++)
            table_mark(&frame_table, ITEMS(const uint32_t, &stack)[i]);
    }
    frames_sweep();
    used_frame_bytes = frames_bytes();
    return used_frame_bytes <= MAX_USED_FRAME_BYTES;
}

void rows_clear(void) {
    table_clear(&stack_table);
    table_clear(&label_table);
    frames_clear();
    used_stack_bytes = used_frame_bytes = 0;
    row_sweeps++;
}
