#include "store/totals.h"

#include <stdlib.h>
#include <string.h>

#include "store/label_keys.h"

enum {
    BYTES_A_ROW = 200,     /* besides its stack and labels: here, and in the table of stacks */
    MAX_SPAN_BYTES = 4096, /* that a span is charged: its own rows can be pooled */
    MAX_COUNT_ROWS = 4096, /* later ones are told apart only by their endpoint or task */
};

struct key {
    uint32_t stack, labels;
};

struct totals totals_make(size_t max_bytes, enum sp_value measure) {
    return (struct totals){
        .max_bytes = max_bytes, .measure = measure, .sums.value_size = SP_VALUES * sizeof(int64_t)};
}

static struct key key_of(const struct totals *totals, uint32_t id) {
    return *(const struct key *)table_key(&totals->sums, id).data;
}

static int64_t *values_of(const struct totals *totals, uint32_t id) {
    return table_value(&totals->sums, id);
}

static size_t bytes_of(struct key key) {
    return BYTES_A_ROW + table_key(&stack_table, key.stack).size +
           table_key(&label_table, key.labels).size;
}

static void add_values(int64_t *sums, const int64_t *values) {
    for (size_t i = 0; i < SP_VALUES; i++)
        sums[i] += values[i];
}

static bool is_count(struct key key) {
    return row_is_marker(&(struct row){.stack = key.stack}, MARKER_REQUESTS);
}

/* The set with [other] for the value of each key that passes the test. */
static uint32_t with_other(uint32_t labels, bool (*test)(struct bytes key)) {
    static struct sp_buffer set;
    struct bytes rest = table_key(&label_table, labels);
    for (struct label label; label_next(&rest, &label);) {
        if (test(label.key))
            label_put(&set, TAG_TEXT_LABEL, label.key, OTHER_LABEL);
        else
            buffer_put(&set, label.entry.data, label.entry.size);
    }
    uint32_t id = label_sets_intern(&set);
    return id ? id : labels;
}

static bool is_detail_of_request(struct bytes key) {
    return !label_names_request(key);
}

static void add(struct totals *totals, struct key key, const int64_t *values) {
    size_t count = totals->sums.count;
    uint32_t id = table_intern(&totals->sums, &key, sizeof key);
    if (!id)
        return; /* balancing shows its time as [unsampled] */
    add_values(values_of(totals, id), values);
    if (totals->sums.count > count && is_count(key))
        totals->count_rows++;
    else if (totals->sums.count > count)
        totals->bytes += bytes_of(key);
}

static void drop(struct totals *totals, uint32_t id) {
    totals->bytes -= bytes_of(key_of(totals, id));
    table_remove(&totals->sums, id);
}

void totals_add(struct totals *totals, const struct row *row) {
    struct key key = {row->stack, label_cap_apply(&totals->cap, row->labels)};
    if (totals->count_rows >= MAX_COUNT_ROWS && is_count(key) &&
        !table_find(&totals->sums, &key, sizeof key))
        key.labels = with_other(key.labels, is_detail_of_request);
    add(totals, key, row->values);
    if (totals->bytes > totals->max_bytes)
        totals_thin(totals);
}

/* The entries of the ids that a row still has, until the next call. They name its span. */
static struct bytes ids_of(struct key key) {
    static struct sp_buffer ids;
    buffer_empty(&ids);
    struct bytes rest = table_key(&label_table, key.labels);
    for (struct label label; label_next(&rest, &label);) {
        const char *value = label.key.data + label.key.size, *end = rest.data;
        if (label_is_id(label.key) &&
            !bytes_equal((struct bytes){value, (size_t)(end - value)}, OTHER_LABEL))
            buffer_put(&ids, label.entry.data, label.entry.size);
    }
    return buffer_bytes(&ids);
}

struct span {
    int64_t weight;
    size_t bytes;
    bool is_kept;
};

static int heaviest_first(const void *left, const void *right) {
    const struct span *a = *(struct span *const *)left, *b = *(struct span *const *)right;
    return (a->weight < b->weight) - (a->weight > b->weight);
}

/* The heaviest spans keep their ids, for as far as they fit in `room`. Returns whether any does. */
static bool give_up_ids(struct totals *totals, size_t room) {
    struct table spans = {.value_size = sizeof(struct span)};
    struct sp_buffer order = {0};
    FOR_EACH_ID (id, &totals->sums) {
        struct bytes ids = ids_of(key_of(totals, id));
        uint32_t found = ids.size ? table_intern(&spans, ids.data, ids.size) : 0;
        struct span *span = found ? table_value(&spans, found) : NULL;
        if (!span)
            continue;
        if (!span->bytes)
            buffer_put(&order, &span, sizeof span);
        span->weight += values_of(totals, id)[totals->measure];
        span->bytes += bytes_of(key_of(totals, id));
    }
    if (order.size)
        qsort(order.data, COUNT(struct span *, &order), sizeof(struct span *), heaviest_first);
    size_t kept = 0;
    for (size_t used = 0; kept < COUNT(struct span *, &order) && used < room; kept++) {
        struct span *span = ITEMS(struct span *, &order)[kept];
        span->is_kept = true;
        used += span->bytes < MAX_SPAN_BYTES ? span->bytes : MAX_SPAN_BYTES;
    }
    FOR_EACH_ID (id, &totals->sums) {
        struct key key = key_of(totals, id);
        struct bytes ids = ids_of(key);
        uint32_t found = ids.size ? table_find(&spans, ids.data, ids.size) : 0;
        if (!found || ((struct span *)table_value(&spans, found))->is_kept)
            continue;
        int64_t values[SP_VALUES];
        memcpy(values, values_of(totals, id), sizeof values);
        drop(totals, id);
        add(totals, (struct key){key.stack, with_other(key.labels, label_is_id)}, values);
    }
    buffer_free(&order);
    table_clear(&spans);
    return kept > 0;
}

/* The weight at which pooling leaves about half of these rows. */
static int64_t heavy_enough(const struct totals *totals, const uint32_t *ids, size_t count) {
    int64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values_of(totals, ids[i])[totals->measure];
    /* The first guess is high enough for any weights. Each step lowers it, by sharing out the light
     * rows' weight among the places that the heavy rows leave. */
    double half = (double)count / 2, least = (double)sum / half;
    for (int step = 0; step < 4; step++) {
        double light = 0, places = half;
        for (size_t i = 0; i < count; i++) {
            double weight = (double)values_of(totals, ids[i])[totals->measure];
            light += weight < least ? weight : 0;
            places -= weight >= least;
        }
        least = places >= 1 ? light / places : least;
    }
    return (int64_t)least + 1;
}

static double chance(void) {
    static uint64_t state;
    state += UINT64_C(0x9e3779b97f4a7c15);
    return (double)(hash_mix(hash_mix(0, state), 0) >> 11) / (double)(UINT64_C(1) << 53);
}

/* Returns the one that is left. */
static uint32_t pool(struct totals *totals, uint32_t a, uint32_t b) {
    double of_a = (double)values_of(totals, a)[totals->measure];
    double of_b = (double)values_of(totals, b)[totals->measure];
    uint32_t winner = chance() * (of_a + of_b) < of_a ? a : b, loser = winner == a ? b : a;
    add_values(values_of(totals, winner), values_of(totals, loser));
    drop(totals, loser);
    return winner;
}

/* Only rows of one kind are pooled. So waits and CPU time stay apart, and the markers that balance
 * a profile keep their exact values. */
static uint32_t kind_of(const struct totals *totals, uint32_t id, bool keep_labels) {
    struct row row = {.stack = key_of(totals, id).stack};
    enum marker marker = MARKER_LOST;
    while (marker <= MARKER_SELFPROF && !row_is_marker(&row, marker))
        marker++;
    uint32_t labels = keep_labels ? key_of(totals, id).labels : 0;
    return (labels * (MARKER_SELFPROF + 2) + marker) * 2 + !values_of(totals, id)[SP_WEIGHT];
}

static void pool_light_rows(struct totals *totals, bool keep_labels) {
    struct sp_buffer pools = {0}; /* for each kind of row, the one that is still too light */
    struct sp_buffer ids = {0};
    FOR_EACH_ID (id, &totals->sums)
        if (!is_count(key_of(totals, id)))
            buffer_put(&ids, &id, sizeof id);
    size_t count = COUNT(uint32_t, &ids);
    int64_t least = count ? heavy_enough(totals, ITEMS(uint32_t, &ids), count) : 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t id = ITEMS(uint32_t, &ids)[i];
        if (values_of(totals, id)[totals->measure] >= least)
            continue;
        uint32_t *light = buffer_slot(&pools, kind_of(totals, id, keep_labels));
        if (!light)
            break;
        uint32_t left = *light ? pool(totals, *light, id) : id;
        *light = values_of(totals, left)[totals->measure] < least ? left : 0;
    }
    buffer_free(&pools);
    buffer_free(&ids);
}

void totals_thin(struct totals *totals) {
    size_t enough = totals->bytes / 4 * 3;
    if (totals->sums.count - totals->count_rows < 2)
        return;
    bool has_ids = true;
    for (size_t room = totals->bytes / 3; has_ids && totals->bytes > enough; room /= 4) {
        has_ids = give_up_ids(totals, room);
        if (totals->bytes > enough) {
            totals->thinned = true;
            pool_light_rows(totals, true);
        }
    }
    if (totals->bytes > enough) /* too few rows have their labels in common */
        pool_light_rows(totals, false);
}

void totals_list(const struct totals *totals, struct sp_buffer *rows) {
    FOR_EACH_ID (id, &totals->sums) {
        struct row row = {.stack = key_of(totals, id).stack, .labels = key_of(totals, id).labels};
        memcpy(row.values, values_of(totals, id), sizeof row.values);
        buffer_put(rows, &row, sizeof row);
    }
}

void totals_mark(struct totals *totals) {
    FOR_EACH_ID (id, &totals->sums)
        row_mark(
            &(struct row){.stack = key_of(totals, id).stack, .labels = key_of(totals, id).labels});
    label_cap_forget_ids(&totals->cap);
}

void totals_clear(struct totals *totals) {
    table_clear(&totals->sums);
    label_cap_clear(&totals->cap);
    totals->bytes = totals->count_rows = 0;
    totals->thinned = false;
}
