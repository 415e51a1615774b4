#include "store/pools.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpython/pystate.h"
#include "modules/modules.h"
#include "store/codes.h"

enum {
    MAX_LIBRARIES = 8, /* of one stack */
    MAX_HELD = 4096,
    MAX_SIGHTINGS = 2048,
    CALL_SLOTS = 256,
};

/* How far from a sample its evidence may lie. A caller that runs is seen only once a period. */
#define MIN_REACH (30 * MILLISECOND)
#define MAX_REACH (300 * MILLISECOND)

struct libraries {
    size_t count;
    uint32_t ids[MAX_LIBRARIES];
};

struct sighting {
    struct sample_record *record;
    int64_t from_ns, to_ns;
    int64_t cpu_ns; /* of a thread that waited; else -1 */
    struct libraries inside;
    uint64_t call; /* a hash of its innermost Python frame, instruction included */
};

/* The native stack of a thread that waits for a processor cannot be read. It is taken to be inside
 * the libraries that the same instruction was last seen to call. */
static struct call {
    uint64_t hash;
    struct libraries inside;
} calls[CALL_SLOTS];

static struct sighting sightings[MAX_SIGHTINGS];
static struct sample_record *held[MAX_HELD];
static size_t sighting_count, held_count;

/* Every thread is inside these, so they tell nothing. */
static bool is_common(uint32_t module) {
    static const char *const prefixes[] = {"libc.", "libc-",    "libpthread", "libm.",
                                           "libm-", "libgcc_s", "libstdc++",  "libc++",
                                           "ld-",   "libffi",   "linux-vdso", "[vdso]"};
    const struct module_info *info = modules_describe(module);
    if (!info || pystate_eval_address() - info->start < info->end - info->start)
        return true;
    const char *slash = strrchr(info->path, '/'), *name = slash ? slash + 1 : info->path;
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static bool include(const struct libraries *libraries, uint32_t module) {
    for (size_t i = 0; i < libraries->count; i++)
        if (libraries->ids[i] == module)
            return true;
    return false;
}

static uint32_t module_of(const struct frame *frame) {
    if (frame_kind(frame) == KIND_NATIVE)
        return frame_module(frame) ? frame_module(frame) : modules_find(frame->key);
    const struct code *code = frame_kind(frame) == KIND_BUILTIN ? codes_find(frame->key) : NULL;
    return code ? modules_find(code->record.function) : 0;
}

/* Those that the innermost Python frame has called, or all if there is none. */
static struct libraries libraries_of(const struct sample_record *record) {
    const struct frame *frames = sample_frames(record);
    struct libraries found = {0};
    uint32_t last = 0;
    for (size_t i = 0; i < record->frame_count && frame_kind(&frames[i]) != KIND_PYTHON; i++) {
        uint32_t module = module_of(&frames[i]);
        if (module && module != last && found.count < MAX_LIBRARIES && !include(&found, module) &&
            !is_common(module))
            found.ids[found.count++] = module;
        last = module;
    }
    return found;
}

static bool overlap(const struct libraries *a, const struct libraries *b) {
    for (size_t i = 0; i < a->count; i++)
        if (include(b, a->ids[i]))
            return true;
    return false;
}

/* The native frames at the leaf say how it waits, and not who it is. */
static void drop_native_leaf(struct sample_record *record) {
    struct frame *frames = (struct frame *)(record + 1);
    size_t size = sample_size(record) - sizeof *record, dropped = 0;
    while (dropped < record->frame_count && frame_kind(&frames[dropped]) != KIND_PYTHON &&
           frame_kind(&frames[dropped]) != KIND_BUILTIN)
        dropped++;
    memmove(frames, frames + dropped, size - dropped * sizeof *frames);
    record->frame_count -= (uint32_t)dropped;
}

static uint64_t hash_of_call(const struct sample_record *record) {
    const struct frame *frames = sample_frames(record);
    for (size_t i = 0; i < record->frame_count; i++)
        if (frame_kind(&frames[i]) == KIND_PYTHON)
            return hash_mix(hash_mix(0, frames[i].key), frames[i].detail);
    return 0;
}

static const struct libraries *libraries_around(const struct sighting *sighting) {
    const struct call *call = &calls[sighting->call % CALL_SLOTS];
    bool is_unread = sighting->record->state == STATE_RUNNABLE && !sighting->inside.count;
    return is_unread && call->hash == sighting->call ? &call->inside : &sighting->inside;
}

static void add_sighting(struct sample_record *record, struct libraries inside, int64_t time_ns,
                         int64_t cpu_ns) {
    if (!record || sighting_count == MAX_SIGHTINGS) {
        free(record);
        return;
    }
    drop_native_leaf(record);
    uint64_t call = hash_of_call(record);
    inside.count = call ? inside.count : 0;
    if (inside.count)
        calls[call % CALL_SLOTS] = (struct call){call, inside};
    sightings[sighting_count++] = (struct sighting){record, time_ns, time_ns, cpu_ns, inside, call};
}

static struct sample_record *copy_of(const struct sample_record *record) {
    void *copy = malloc(sample_size(record));
    return copy ? memcpy(copy, record, sample_size(record)) : NULL;
}

static bool has_python(const struct sample_record *record) {
    const struct frame *frames = sample_frames(record);
    for (size_t i = 0; i < record->frame_count; i++)
        if (frame_kind(&frames[i]) == KIND_PYTHON ||
            (frame_kind(&frames[i]) == KIND_MARKER && frames[i].key == MARKER_PARTIAL))
            return true;
    return false;
}

bool pools_hold(const struct sample_record *record) {
    if (has_python(record)) {
        struct libraries inside = libraries_of(record);
        if (inside.count)
            add_sighting(copy_of(record), inside, record->time_ns, -1);
        return false;
    }
    if ((pid_t)record->tid == getpid() || held_count == MAX_HELD ||
        !(held[held_count] = copy_of(record)))
        return false;
    held_count++;
    return true;
}

void pools_note_wait(struct sample_record *wait, int64_t cpu_ns) {
    add_sighting(wait, libraries_of(wait), clock_ns(CLOCK_MONOTONIC), cpu_ns);
}

bool pools_extend_wait(pid_t tid, int64_t cpu_ns) {
    for (size_t i = sighting_count; i--;) {
        if (sightings[i].cpu_ns == cpu_ns && (pid_t)sightings[i].record->tid == tid) {
            sightings[i].to_ns = clock_ns(CLOCK_MONOTONIC);
            return true;
        }
    }
    return false;
}

static int64_t reach_ns(void) {
    int64_t reach = config.event == SP_CPU ? 3 * config.period : 0;
    return reach < MIN_REACH ? MIN_REACH : reach < MAX_REACH ? reach : MAX_REACH;
}

static int64_t distance_ns(const struct sighting *sighting, int64_t time_ns) {
    return time_ns < sighting->from_ns ? sighting->from_ns - time_ns
           : time_ns > sighting->to_ns ? time_ns - sighting->to_ns
                                       : 0;
}

/* Several threads at the same place, with the same labels, count as one caller. */
static enum placement place(const struct sample_record *sample,
                            const struct sample_record **caller) {
    static const struct sighting *fitting[MAX_SIGHTINGS];
    struct libraries libraries = libraries_of(sample);
    const struct sighting *nearest = NULL;
    size_t count = 0;
    for (const struct sighting *it = sightings; it < sightings + sighting_count; it++) {
        int64_t distance = distance_ns(it, sample->time_ns);
        if (distance > reach_ns() || !overlap(&libraries, libraries_around(it)))
            continue;
        fitting[count++] = it;
        if (!nearest || distance < distance_ns(nearest, sample->time_ns))
            nearest = it;
    }
    if (!nearest)
        return NO_CALLER;
    for (size_t i = 0; i < count; i++)
        if (fitting[i]->record->tid != nearest->record->tid &&
            !samples_agree(fitting[i]->record, nearest->record))
            return SEVERAL_CALLERS;
    *caller = nearest->record;
    return PLACED;
}

static void forget_sightings_before(int64_t time_ns) {
    size_t kept = 0;
    for (size_t i = 0; i < sighting_count; i++)
        if (sightings[i].to_ns < time_ns)
            free(sightings[i].record);
        else
            sightings[kept++] = sightings[i];
    sighting_count = kept;
}

void pools_release(bool all, void (*take)(const struct sample_record *, enum placement,
                                          const struct sample_record *)) {
    int64_t settled_ns = clock_ns(CLOCK_MONOTONIC) - reach_ns();
    size_t kept = 0;
    for (size_t i = 0; i < held_count; i++) {
        if (!all && held[i]->time_ns > settled_ns) {
            held[kept++] = held[i];
            continue;
        }
        const struct sample_record *caller = NULL;
        enum placement placement = place(held[i], &caller);
        take(held[i], placement, caller);
        free(held[i]);
    }
    held_count = kept;
    forget_sightings_before(settled_ns - 2 * reach_ns());
}

void pools_clear(void) {
    while (held_count)
        free(held[--held_count]);
    forget_sightings_before(INT64_MAX);
}
