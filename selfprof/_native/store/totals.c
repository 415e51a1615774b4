#include "store/totals.h"

#include <string.h>

enum {
    BYTES_A_ROW = 200, /* besides its stack and labels: here, and in the table of stacks */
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

void totals_add(struct totals *totals, const struct row *row) {
    struct key key = {row->stack, label_cap_apply(&totals->cap, row->labels)};
    size_t count = totals->sums.count;
    uint32_t id = table_intern(&totals->sums, &key, sizeof key);
    if (!id)
        return; /* balancing shows its time as [unsampled] */
    add_values(values_of(totals, id), row->values);
    if (totals->sums.count > count)
        totals->bytes += bytes_of(key);
    if (totals->bytes > totals->max_bytes)
        totals_thin(totals);
}

/* The weight at which pooling leaves about half of the bytes. */
static int64_t heavy_enough(const struct totals *totals) {
    int64_t sum = 0;
    FOR_EACH_ID (id, &totals->sums)
        sum += values_of(totals, id)[totals->measure];
    /* This one is enough whatever the weights are. Each step takes out the rows that stay whole. */
    double half = (double)totals->sums.count / 2, least = (double)sum / half;
    for (int step = 0; step < 4; step++) {
        double light = 0, places = half;
        FOR_EACH_ID (id, &totals->sums) {
            double weight = (double)values_of(totals, id)[totals->measure];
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
    totals->bytes -= bytes_of(key_of(totals, loser));
    table_remove(&totals->sums, loser);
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
    int64_t least = heavy_enough(totals);
    FOR_EACH_ID (id, &totals->sums) {
        if (values_of(totals, id)[totals->measure] >= least)
            continue;
        uint32_t *light = buffer_slot(&pools, kind_of(totals, id, keep_labels));
        if (!light)
            break;
        uint32_t left = *light ? pool(totals, *light, id) : id;
        *light = values_of(totals, left)[totals->measure] < least ? left : 0;
    }
    buffer_free(&pools);
}

void totals_thin(struct totals *totals) {
    size_t enough = totals->bytes / 4 * 3;
    if (totals->sums.count < 2)
        return;
    totals->thinned = true;
    pool_light_rows(totals, true);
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
    totals->bytes = 0;
    totals->thinned = false;
}
