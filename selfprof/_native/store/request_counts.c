#include "store/request_counts.h"

#include "store/frames.h"
#include "store/label_keys.h"
#include "store/subscribers.h"

#define GRAIN (10 * MILLISECOND) /* equal requests that end within one share a row */

struct key {
    int64_t grain, labels;
};

static struct table rows = {.value_size = sizeof(struct row)};

/* With the ids of its trace, each request would need a row of its own. */
static uint32_t intern_without_ids(struct bytes marshalled) {
    static struct sp_buffer all, kept;
    buffer_empty(&all);
    label_put_marshalled(&all, marshalled);
    struct bytes rest = buffer_bytes(&all);
    for (struct label label; !all.failed && label_next(&rest, &label);)
        if (!label_is_id(label.key))
            buffer_put(&kept, label.entry.data, label.entry.size);
    return label_sets_intern(&kept);
}

void request_counts_add(int64_t time_ns, struct bytes labels) {
    if (!subscribers_exist())
        return;
    uint32_t marker = frames_marker(MARKER_REQUESTS);
    uint32_t stack = table_intern(&stack_table, &marker, sizeof marker);
    struct key key = {time_ns / GRAIN, intern_without_ids(labels)};
    uint32_t id = stack && key.labels ? table_intern(&rows, &key, sizeof key) : 0;
    if (!id) {
        count(&counters.lost_posts, 1);
        return;
    }
    struct row *row = table_value(&rows, id);
    if (!row->values[SP_SAMPLES]++) {
        row->stack = stack;
        row->labels = (uint32_t)key.labels;
        row->time_ns = time_ns;
    }
}

void request_counts_submit(void) {
    FOR_EACH_ID (id, &rows)
        subscribers_receive(table_value(&rows, id), EVERYONE);
    table_clear(&rows);
}
