#include "store/drain.h"

#include <endian.h>
#include <string.h>

#include "base/ring.h"
#include "cpython/pystate.h"
#include "heap/allocations.h"
#include "modules/modules.h"
#include "sampling/own_threads.h"
#include "store/callbacks.h"
#include "store/codes.h"
#include "store/frames.h"
#include "store/live.h"
#include "store/marshal.h"
#include "store/parked.h"
#include "store/pauses.h"
#include "store/pools.h"
#include "store/request_counts.h"
#include "store/requests.h"
#include "store/subscribers.h"
#include "store/thread_names.h"

enum {
    USUAL_RING_BYTES = 128 << 10, /* more than any one record */
    MAX_DEPTH = MAX_KERNEL_FRAMES + MAX_FRAMES,
    MAX_CALLERS = 2, /* a native pool may work for a Python pool's thread */
};

static uint32_t
    ids[(1 + MAX_CALLERS) * (MAX_DEPTH + 1)]; /* the frames of the row that is being made */
static struct sp_buffer set;                  /* and its labels */
static int64_t now, suspended_request_ns;
static bool was_parked; /* the last sample */

/* Copies the frames without the detail that nobody will see: it would only multiply the stacks. */
static size_t keep_frames(const struct sample_record *record, struct frame *out) {
    const struct frame *stack = sample_frames(record);
    uint32_t interpreter = modules_find(pystate_eval_address());
    size_t kept = 0;
    for (size_t i = 0; i < record->frame_count; i++) {
        struct frame frame = stack[i];
        if (!config.interpreter_frames && frame_kind(&frame) == KIND_NATIVE) {
            if (frame_role(&frame) == ROLE_EVAL)
                continue;
            if (frame_module(&frame) == interpreter && frame.detail != UINT32_MAX)
                frame = (struct frame){frame.key - frame.detail, 0, frame.tag};
        }
        out[kept++] = frame;
    }
    return kept;
}

/* `held` is what the context variable held: the number of a request, then the open blocks.
 * Returns that number. */
static uint64_t put_labels(pid_t tid, struct bytes held) {
    uint64_t request = 0;
    if (tid)
        label_put(&set, TAG_TEXT_LABEL, LITERAL("thread"), thread_names_get(tid));
    if (held.size < sizeof request)
        return 0;
    memcpy(&request, held.data, sizeof request);
    label_put_marshalled(&set,
                         (struct bytes){held.data + sizeof request, held.size - sizeof request});
    return be64toh(request);
}

static void put_state(enum state state) {
    if (state != STATE_RUNNING)
        label_put(&set, TAG_WAIT_LABEL, LITERAL("state"),
                  state == STATE_RUNNABLE ? LITERAL("runnable")
                  : state == STATE_GIL    ? LITERAL("gil")
                                          : LITERAL("blocked"));
}

static void put_holder(const struct sample_record *record) {
    static struct sp_buffer name;
    bool of_gil = record->state == STATE_GIL;
    if (record->holder_tid)
        label_put(&set, TAG_WAIT_LABEL,
                  of_gil ? LITERAL("gil_holder_thread") : LITERAL("lock_holder_thread"),
                  thread_names_get((pid_t)record->holder_tid));
    if (!record->holder.key)
        return;
    uint32_t frame;
    struct bytes texts[CODE_TEXTS];
    frames_intern(&record->holder, 1, record->time_ns, &frame);
    if (!frames_texts(frame, texts))
        return;
    buffer_empty(&name);
    buffer_put(&name, texts[CODE_MODULE].data, texts[CODE_MODULE].size);
    buffer_put(&name, ".", 1);
    buffer_put(&name, texts[CODE_NAME].data, texts[CODE_NAME].size);
    label_put(&set, TAG_WAIT_LABEL, of_gil ? LITERAL("gil_holder") : LITERAL("lock_holder"),
              buffer_bytes(&name));
}

static void submit_to(enum audience audience, struct row *row, size_t depth) {
    row->stack = table_intern(&stack_table, ids, depth * sizeof *ids);
    row->labels = label_sets_intern(&set);
    if (row->stack && row->labels) {
        if (row->request)
            requests_note(row->request, now);
        subscribers_receive(row, audience);
    } else if (audience != WITH_POOLS) {
        counters.sampled_weight -= (uint64_t)row->values[SP_WEIGHT];
        count_lost(&counters.lost_backlog_full, row->values[SP_WEIGHT]);
    }
}

static void submit(struct row *row, size_t depth) {
    submit_to(EVERYONE, row, depth);
}

static size_t intern_stack(const struct sample_record *record, int64_t time_ns, uint32_t *out) {
    static struct frame stack[MAX_DEPTH];
    size_t depth = keep_frames(record, stack);
    frames_intern(stack, depth, time_ns, out);
    return depth;
}

static struct bytes labels_of(const struct sample_record *record) {
    return (struct bytes){sample_labels(record), record->label_size};
}

/* The outermost caller's labels come first, so that the inner ones hold. */
static uint64_t put_labels_of_callers(const struct sample_record *caller) {
    uint64_t outer = sample_caller(caller) ? put_labels(0, labels_of(sample_caller(caller))) : 0;
    uint64_t request = put_labels(0, labels_of(caller));
    return request ? request : outer;
}

static void submit_sample(enum audience audience, const struct sample_record *record,
                          const struct sample_record *caller) {
    size_t depth = intern_stack(record, record->time_ns, ids);
    uint64_t callers_request = caller ? put_labels_of_callers(caller) : 0;
    uint64_t request = put_labels((pid_t)record->tid, labels_of(record));
    struct row row = {
        .request = request ? request : callers_request,
        .time_ns = record->time_ns,
        .values = {[SP_SAMPLES] = record->count,
                   [SP_WEIGHT] = record->weight,
                   [SP_WALL] = record->weight + record->wall_ns},
    };
    put_state(record->state);
    put_holder(record);
    bool has_labels = row.request || record->label_size > sizeof row.request;
    was_parked = record->state == STATE_BLOCKED && !has_labels && is_parked(record, ids, depth);
    if (was_parked)
        label_put(&set, TAG_WAIT_LABEL, LITERAL("parked"), LITERAL("yes"));
    if (audience != WITH_POOLS) /* that is the same sample once more */
        pauses_note(record, ids, depth);
    pauses_label(&set, &row);
    if (row.request && record->state == STATE_BLOCKED && callbacks_waits_for_loop(ids, depth))
        row.request = 0; /* the coroutine's wait is the request's */
    for (size_t i = 0; caller && i < MAX_CALLERS; i++, caller = sample_caller(caller)) {
        ids[depth++] = frames_marker(MARKER_POOL);
        depth += intern_stack(caller, record->time_ns, ids + depth);
    }
    row.is_wait = record->state != STATE_RUNNING;
    submit_to(audience, &row, depth);
}

static void submit_pool_sample(const struct sample_record *record, enum placement placement,
                               const struct sample_record *caller) {
    if (!subscribers_exist())
        return;
    submit_sample(WITHOUT_POOLS, record, NULL);
    if (placement != PLACED)
        label_put(&set, TAG_TEXT_LABEL, LITERAL("pool_callers"),
                  placement == NO_CALLER ? LITERAL("none") : LITERAL("several"));
    submit_sample(WITH_POOLS, record, caller);
}

static void drain_sample(const struct sample_record *record) {
    counters.sampled_weight += (uint64_t)record->weight;
    if (!subscribers_exist() ||
        (config.pools && record->state == STATE_RUNNING && pools_hold(record)))
        return;
    if (sample_caller(record))
        submit_pool_sample(record, PLACED, sample_caller(record));
    else
        submit_sample(EVERYONE, record, NULL);
}

bool drain_wait(const struct sample_record *record) {
    was_parked = false;
    drain_sample(record);
    return was_parked;
}

void drain_pools(bool all) {
    pools_release(all, submit_pool_sample);
}

/* From this, a reader can tell the sampling error of any sum of rows. A block that was sure to be
 * picked has none. */
static void put_bytes_per_sample(const struct allocation_record *record) {
    int64_t unseen = record->bytes - record->size, rounded = SAMPLE_BYTES;
    if (unseen < SAMPLE_BYTES / 16)
        return;
    while (rounded + rounded / 2 < unseen)
        rounded *= 2;
    entry_put(&set, TAG_NUMBER_LABEL, &rounded, sizeof rounded, &LITERAL("bytes_per_sample"), 1);
}

static void drain_allocation(const struct allocation_record *record) {
    const struct sample_record *sample = &record->sample;
    if (!subscribers_exist())
        return;
    struct row row = {
        .time_ns = sample->time_ns,
        .values = {[SP_ALLOC_OBJECTS] = record->objects, [SP_ALLOC_SPACE] = record->bytes},
    };
    size_t depth = 1;
    if (own_threads_include((pid_t)sample->tid)) {
        ids[0] = frames_marker(MARKER_SELFPROF);
        label_put(&set, TAG_TEXT_LABEL, LITERAL("thread"), LITERAL("selfprof"));
    } else {
        depth = intern_stack(sample, sample->time_ns, ids);
        row.request = put_labels((pid_t)sample->tid, labels_of(sample));
    }
    put_bytes_per_sample(record);
    submit(&row, depth);
    bool kept = row.stack && row.labels;
    count(&counters.heap_lost_bytes, kept ? 0 : (uint64_t)record->bytes);
    live_add(record, kept ? &row : NULL);
}

/* Takes the module, name, file, first line and line of a frame. 0 at the end. */
static uint32_t take_awaiting_frame(struct bytes *rest) {
    struct item items[CODE_TEXTS + 2];
    for (size_t i = 0; i < CODE_TEXTS + 2; i++)
        if (!marshal_next(rest, &items[i]))
            return 0;
    struct bytes texts[] = {items[CODE_MODULE].text, items[CODE_NAME].text, items[CODE_FILE].text};
    return frames_intern_line(texts, items[CODE_TEXTS].number,
                              (uint32_t)items[CODE_TEXTS + 1].number);
}

static void drain_task_wait(int64_t wall_ns, struct bytes rest) {
    struct item tid, held;
    if (!subscribers_exist() || !marshal_next(&rest, &tid) || !marshal_next(&rest, &held))
        return;
    size_t depth = 0;
    while (depth + 1 < MAX_DEPTH && (ids[depth] = take_awaiting_frame(&rest)))
        depth++;
    ids[depth++] = frames_marker(MARKER_AWAITING);
    struct row row = {
        .request = put_labels((pid_t)tid.number, held.text),
        .time_ns = now,
        .values = {[SP_SAMPLES] = 1, [SP_WALL] = wall_ns},
    };
    put_state(STATE_BLOCKED);
    suspended_request_ns = row.request ? now : suspended_request_ns;
    if (!row.request && held.text.size <= sizeof row.request && is_parked_task(ids, depth))
        label_put(&set, TAG_WAIT_LABEL, LITERAL("parked"), LITERAL("yes"));
    submit(&row, depth);
}

int64_t drain_last_suspended_request_ns(void) {
    return suspended_request_ns;
}

static void drain_post(const struct post_record *post) {
    struct bytes content = {(const char *)(post + 1), post->size};
    if (post->kind == SP_THREAD_NAMED)
        thread_names_set((pid_t)post->number, content);
    else if (post->kind == SP_TASK_WAITED)
        drain_task_wait((int64_t)post->number, content);
    else if (post->kind == SP_REQUEST_COUNTED)
        request_counts_add((int64_t)post->number, content);
    else if (subscribers_exist())
        requests_post(post->kind, post->number, content, now);
}

void (*drain_observer)(const struct sample_record *);

size_t drain_ring(void) {
    uint64_t began = sample_ring.tail;
    uint32_t type;
    now = clock_ns(CLOCK_MONOTONIC);
    for (const void *record; sample_ring.tail - began < sample_ring.capacity &&
                             (record = ring_peek(&sample_ring, &type));) {
        if (type == RECORD_SAMPLE && drain_observer)
            drain_observer(record);
        if (type == RECORD_CODE)
            codes_add(record);
        else if (type == RECORD_POST)
            drain_post(record);
        else if (type == RECORD_ALLOCATION)
            drain_allocation(record);
        else if (type == RECORD_FREE)
            live_remove(record);
        else
            drain_sample(record);
        ring_release(&sample_ring);
    }
    size_t bytes = sample_ring.tail - began;
    request_counts_submit();
    live_catch_up();
    ring_rewind(&sample_ring, USUAL_RING_BYTES);
    return bytes;
}
