#include "store/snapshot.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cpython/pystate.h"
#include "modules/modules.h"
#include "sampling/kernel.h"
#include "sampling/threads.h"
#include "sampling/waits.h"
#include "store/drain.h"
#include "store/frames.h"
#include "store/label_sets.h"
#include "store/requests.h"
#include "store/segment.h"
#include "store/thread_names.h"
#include "store/watcher.h"

#define PATIENCE (300 * MILLISECOND) /* for the samples of running threads */
#define DEADLINE SECOND              /* a fork waits for our lock for twice as long */
#define PAUSE (2 * MILLISECOND)
#define GVISOR_PAUSE (25 * MILLISECOND) /* its clocks move in steps of 10 ms */

_Static_assert((int)SP_THREAD_VALUES <= (int)SP_VALUES, "they fit in a row");

struct wanted {
    pid_t tid; /* 0 once the thread has its row, or has ended */
    int64_t cpu_ns;
};

static struct sp_buffer wanted, rows;
static int64_t began;
static pid_t asker;      /* the thread that takes the snapshot */
static pid_t gil_holder; /* 0 if it is free, and -1 if there is none */
static struct stack *stack;

static enum sp_gil gil_of(pid_t tid, enum state state) {
    if (tid != gil_holder)
        return gil_holder < 0 ? SP_NO_GIL : SP_LACKS_GIL;
    return state != STATE_GIL && pystate_gil_owner() == tid ? SP_HOLDS_GIL : SP_HELD_GIL;
}

static void add_row(struct wanted *thread, const struct sample_record *record,
                    enum sp_source source) {
    static uint32_t ids[MAX_KERNEL_FRAMES + MAX_FRAMES];
    static struct sp_buffer set;
    struct row row = {0};
    if (record->label_size >= sizeof row.request) {
        const char *held = sample_labels(record);
        memcpy(&row.request, held, sizeof row.request);
        row.request = be64toh(row.request);
        label_put_marshalled(&set, (struct bytes){held + sizeof row.request,
                                                  record->label_size - sizeof row.request});
    }
    label_put(&set, TAG_TEXT_LABEL, LITERAL("thread"), thread_names_get(thread->tid));
    row.labels = label_sets_intern(&set);
    frames_intern(sample_frames(record), record->frame_count, clock_ns(CLOCK_MONOTONIC), ids);
    row.stack = table_intern(&stack_table, ids, record->frame_count * sizeof *ids);
    row.values[SP_THREAD_ID] = thread->tid;
    row.values[SP_THREAD_STATE] = record->state;
    row.values[SP_THREAD_SOURCE] = source;
    row.values[SP_THREAD_GIL] = gil_of(thread->tid, record->state);
    row.values[SP_THREAD_TIME] = began;
    row.values[SP_THREAD_REQUEST] = (int64_t)row.request;
    thread->tid = 0;
    rows.failed |= !row.stack || !row.labels;
    if (!rows.failed) {
        requests_label(&row);
        buffer_put(&rows, &row, sizeof row);
    }
}

static void note_sample(const struct sample_record *record) {
    if ((pid_t)record->tid == asker) /* its sample would show it inside this file's functions */
        return;
    for (size_t i = 0; record->tid && i < COUNT(struct wanted, &wanted); i++)
        if (ITEMS(struct wanted, &wanted)[i].tid == (pid_t)record->tid)
            add_row(&ITEMS(struct wanted, &wanted)[i], record, SP_WHOLE_STACK);
}

static void list_threads(void) {
    pthread_mutex_lock(&threads_lock);
    for (size_t slot = 0; slot < threads_end(); slot++) {
        const struct thread *thread = threads_at(slot);
        if (thread)
            buffer_put(&wanted, &(struct wanted){thread->tid, -1}, sizeof(struct wanted));
    }
    threads_find_python_states();
    pthread_mutex_unlock(&threads_lock);
}

static struct sample_record *copy_python_stack(const struct thread *thread) {
    memory_begin(&stack->memory, 0, 0, true);
    stack->memory.syscalls_left += 16 * MAX_PYTHON_FRAMES;
    stack->native_count = 0;
    stack_complete(stack, thread->python_state);
    struct sample_record *record = calloc(1, stack_record_size(stack, 0));
    if (record)
        stack_write(stack, 0, record);
    return record;
}

/* Reads a thread that runs but gives no sample. Its frames count only if two readings agree. */
static struct sample_record *read_running(const struct thread *thread) {
    struct sample_record *first = copy_python_stack(thread), *second = copy_python_stack(thread);
    if (!first || !second || !samples_agree(first, second)) {
        free(first);
        first = NULL;
    }
    free(second);
    return first;
}

/* Returns NULL for a thread that is running. A thread that waits for a processor will soon give a
 * sample, so it is read only at the last try. */
static struct sample_record *read_waiting(struct wanted *it, const struct thread *thread,
                                          bool is_last_try) {
    int64_t before = it->cpu_ns;
    uint64_t fingerprint;
    it->cpu_ns = clock_ns(thread_clock(it->tid, CLOCK_EXACT));
    if (kernel_traits()->is_gvisor && it->cpu_ns != before)
        return NULL;
    return waits_read(stack, thread, it->cpu_ns, &fingerprint, is_last_try);
}

static void look_at(struct wanted *it, bool is_last_try) {
    struct sample_record *record = NULL;
    enum sp_source source = SP_ASKING_THREAD;
    pthread_mutex_lock(&threads_lock);
    struct thread *thread = threads_find(it->tid);
    if (thread && pystate_tid(thread->python_state) != it->tid)
        thread->python_state = 0;
    if (!thread || clock_ns(thread_clock(it->tid, CLOCK_EXACT)) < 0) {
        it->tid = 0;
    } else if (it->tid == asker) {
        record = copy_python_stack(thread);
    } else if ((record = read_waiting(it, thread, is_last_try))) {
        source = config.native && !stack->native_count ? SP_PYTHON_STACK : SP_WHOLE_STACK;
    } else if (is_last_try) {
        record = read_running(thread);
        source = SP_PYTHON_STACK;
    }
    pthread_mutex_unlock(&threads_lock);
    drain_ring(); /* it holds the descriptions of the code, and perhaps this thread's sample */
    if (record && it->tid)
        add_row(it, record, source);
    free(record);
}

/* Returns whether any thread is still wanted. */
static bool look_at_all(bool is_last_try) {
    bool any = false;
    for (size_t i = 0; i < COUNT(struct wanted, &wanted); i++) {
        struct wanted *it = &ITEMS(struct wanted, &wanted)[i];
        if (it->tid && clock_ns(CLOCK_MONOTONIC) < began + DEADLINE)
            look_at(it, is_last_try);
        any |= it->tid != 0;
    }
    return any;
}

static void add_unread(void) {
    struct {
        struct sample_record header;
        struct frame frame;
    } unread = {{.frame_count = 1}, marker_frame(MARKER_UNSAMPLED)};
    for (size_t i = 0; i < COUNT(struct wanted, &wanted); i++)
        if (ITEMS(struct wanted, &wanted)[i].tid)
            add_row(&ITEMS(struct wanted, &wanted)[i], &unread.header, SP_NO_STACK);
}

static void encode(struct bytes preamble, struct sp_buffer *out) {
    struct description description = {.values = (1 << SP_THREAD_VALUES) - 1};
    struct segment segment = {0};
    struct window window = {.start_ns = began, .duration_ns = clock_ns(CLOCK_MONOTONIC) - began};
    buffer_put(&description.preamble, preamble.data, preamble.size);
    segment_put_window(&segment, &description, &window, &rows, &(struct memory_part){0});
    *out = segment.output;
    out->failed |= wanted.failed || description.preamble.failed;
    segment.output = (struct sp_buffer){0};
    segment_free(&segment);
    buffer_free(&description.preamble);
}

void snapshot_take(struct bytes preamble, struct sp_buffer *out) {
    if (!config.period)
        return;
    if (!frames_prepare() || !(stack || (stack = stack_allocate(1)))) {
        out->failed = true;
        return;
    }
    began = clock_ns(CLOCK_MONOTONIC);
    asker = (pid_t)syscall(SYS_gettid);
    modules_refresh();
    list_threads();
    drain_ring();
    gil_holder = pystate_gil_owner();
    drain_observer = note_sample;
    while (look_at_all(false) && clock_ns(CLOCK_MONOTONIC) < began + PATIENCE)
        usleep((kernel_traits()->is_gvisor ? GVISOR_PAUSE : PAUSE) / 1000);
    look_at_all(true);
    drain_observer = NULL;
    add_unread();
    encode(preamble, out);
    buffer_free(&wanted);
    buffer_free(&rows);
}

void sp_take_snapshot(const char *preamble, size_t preamble_size, struct sp_buffer *out) {
    pthread_mutex_lock(&work_lock);
    if (config.period)
        threads_scan(true);
    snapshot_take((struct bytes){preamble, preamble_size}, out);
    pthread_mutex_unlock(&work_lock);
}
