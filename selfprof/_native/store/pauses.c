#include "store/pauses.h"

#include <string.h>

#include "store/callbacks.h"
#include "store/label_sets.h"

enum {
    BUCKETS = 256,
    WAYS = 4,
};

#define MIN_STALL (50 * MILLISECOND)
#define MIN_GC_PAUSE (10 * MILLISECOND)

/* One callback or one collection. A wait is reported late, so samples come in any order. */
struct episode {
    uint64_t key;
    int64_t first_ns, last_ns, sampled_ns;
    bool is_pause;
};

struct pauses {
    const char *key, *length_key, *head_key;
    int64_t length_ns; /* as of the last sample; 0 if that was in no pause */
    int64_t head_ns;   /* the pause's time before that sample; -1 if it is not the first labelled */
};

static struct pauses stalls = {"stall", "stall_ms", "stall_head_ms", 0, 0};
static struct pauses collections = {"gc_pause", "gc_pause_ms", "gc_pause_head_ms", 0, 0};
static struct episode episodes[BUCKETS][WAYS];

/* A new one takes the place of the one that was seen longest ago. */
static struct episode *find_episode(uint64_t key, int64_t seen_ns) {
    struct episode *bucket = episodes[key % BUCKETS], *oldest = bucket;
    for (struct episode *it = bucket; it < bucket + WAYS; it++) {
        if (it->key == key)
            return it;
        oldest = it->last_ns < oldest->last_ns ? it : oldest;
    }
    *oldest = (struct episode){.key = key, .first_ns = seen_ns, .last_ns = seen_ns};
    return oldest;
}

/* A sample may carry time from before its episode began. So the length is held to the time between
 * the first and the last sighting, plus one period. */
static void extend(struct pauses *kind, int64_t least_ns, uint64_t number,
                   const struct sample_record *record, int64_t seen_ns) {
    uint64_t key = hash_mix(hash_mix(hash_mix(0, (uintptr_t)kind), record->tid), number);
    struct episode *it = find_episode(key, seen_ns);
    int64_t own_ns = record->weight + record->wall_ns;
    it->first_ns = seen_ns < it->first_ns ? seen_ns : it->first_ns;
    it->last_ns = record->time_ns > it->last_ns ? record->time_ns : it->last_ns;
    it->sampled_ns += own_ns;
    int64_t span_ns = it->last_ns - it->first_ns, most_ns = span_ns + config.period;
    int64_t length_ns = it->sampled_ns < most_ns ? it->sampled_ns : most_ns;
    if (length_ns < least_ns || 2 * span_ns < least_ns)
        return;
    kind->length_ns = length_ns;
    kind->head_ns = it->is_pause ? -1 : length_ns > own_ns ? length_ns - own_ns : 0;
    it->is_pause = true;
}

void pauses_note(const struct sample_record *record, const uint32_t *frames, size_t count) {
    stalls.length_ns = collections.length_ns = 0;
    if (record->step && callbacks_is_inside(frames, count))
        extend(&stalls, MIN_STALL, record->step, record, record->step_seen_ns);
    if (record->collection && config.event == SP_CPU)
        extend(&collections, MIN_GC_PAUSE, record->collection, record, record->time_ns);
}

static struct bytes text(const char *string) {
    return (struct bytes){string, strlen(string)};
}

static void put_milliseconds(struct sp_buffer *set, const char *key, int64_t ns) {
    int64_t unit = 1;
    while (ns >= 100 * unit * MILLISECOND)
        unit *= 10;
    int64_t ms = (ns + unit * MILLISECOND / 2) / (unit * MILLISECOND) * unit;
    ms = ms ? ms : 1; /* a pprof file has no label whose number is 0 */
    entry_put(set, TAG_NUMBER_LABEL, &ms, sizeof ms, (struct bytes[]){text(key)}, 1);
}

static void label(const struct pauses *kind, struct sp_buffer *set, struct row *row) {
    if (!kind->length_ns)
        return;
    label_put(set, TAG_TEXT_LABEL, text(kind->key), LITERAL("yes"));
    put_milliseconds(set, kind->length_key, kind->length_ns);
    if (kind->head_ns >= 0) {
        put_milliseconds(set, kind->head_key, kind->head_ns);
        row->values[SP_SAMPLES] = 1;
    }
}

void pauses_label(struct sp_buffer *set, struct row *row) {
    label(&stalls, set, row);
    label(&collections, set, row);
}
