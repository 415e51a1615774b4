/* All that Python sees of the C core. cffi reads this file as it is, so it has no preprocessor
 * lines; C files include it through records.h. Nothing here is for signal context, and every call
 * is made without the GIL. Functions that return text return NULL on success, else the cause. */

enum sp_event {
    SP_CPU,
    SP_PAGE_FAULTS,
    SP_CYCLES,
    SP_INSTRUCTIONS,
    SP_CACHE_MISSES,
    SP_BRANCH_MISSES
};

struct sp_config {
    int64_t period; /* CPU nanoseconds, or events */
    enum sp_event event;
    int signal;      /* of the timers */
    int perf_signal; /* 0 for no perf events */
    bool kernel, native, wall, pools;
    bool user_time_only;
    bool interpreter_frames; /* keep its eval frames, and the places inside its other functions */
};

struct sp_kernel {
    int64_t tick_ns;
    bool interrupts_calls; /* a CPU timer may signal a thread that is about to block */
    bool is_gvisor;
};

/* The values of a row. */
enum sp_value {
    SP_SAMPLES,
    SP_ALLOC_OBJECTS,
    SP_ALLOC_SPACE,
    SP_INUSE_OBJECTS,
    SP_INUSE_SPACE,
    SP_PEAK_SPACE,
    SP_WEIGHT, /* CPU nanoseconds, or events */
    SP_WALL,
    SP_VALUES
};

enum sp_form {
    SP_TOTALS,
    SP_STREAM,
    SP_BY_REQUEST
};

/* What a subscriber needs. */
struct sp_needs {
    enum sp_form form;
    enum sp_event event;
    uint32_t values;  /* a bit for each sp_value */
    size_t max_bytes; /* of a table of totals; or of a stream's file, and then it may be 0 */
    /* Of the totals of the intervals that have been taken; or of the allocations so far, with which
     * a stream begins each segment. */
    size_t max_earlier_bytes;
    bool pools; /* a pool thread's rows go under its caller */
};

enum sp_part {
    SP_WHOLE,
    SP_INTERVAL /* since the last one */
};

/* Of a stream. */
struct sp_health {
    uint64_t bytes, failures;
    int error; /* the errno of the last failure */
};

/* The first argument of post(kind, number, content). */
enum sp_post {
    SP_THREAD_NAMED,   /* its id in the kernel, and its name in UTF-8 */
    SP_REQUEST_ROUTED, /* these three: its number, and its labels as a marshalled dict */
    SP_REQUEST_ENDED,
    SP_SLOW_REQUEST_ENDED,
    SP_REQUEST_COUNTED, /* when it ended, by CLOCK_MONOTONIC; and its labels, marshalled */
    SP_TASK_WAITED /* nanoseconds; and, marshalled, its thread, its labels and then its frames */
};

/* The values of a row of a snapshot, which stands for one thread. */
enum sp_thread_value {
    SP_THREAD_ID,
    SP_THREAD_STATE, /* running, runnable, gil or blocked */
    SP_THREAD_SOURCE,
    SP_THREAD_GIL,
    SP_THREAD_REQUEST,
    SP_THREAD_TIME, /* when the snapshot began, by CLOCK_MONOTONIC */
    SP_THREAD_VALUES
};

/* How much of its stack was read. */
enum sp_source {
    SP_WHOLE_STACK,
    SP_ASKING_THREAD, /* these two have no native frames */
    SP_PYTHON_STACK,
    SP_NO_STACK
};

enum sp_gil {
    SP_NO_GIL, /* in this interpreter */
    SP_LACKS_GIL,
    SP_HOLDS_GIL,
    SP_HELD_GIL /* when the snapshot began, but no longer once the thread had been read */
};

struct sp_buffer {
    char *data;
    size_t size, capacity;
    bool failed; /* for lack of memory */
};

/* These only rise, until sp_prepare. */
struct sp_counters {
    uint64_t samples;
    uint64_t total_weight; /* by the process's own count; the next three are parts of it */
    uint64_t sampled_weight, own_weight, lost_weight;
    uint64_t lost_ring_full, lost_backlog_full, lost_no_scratch, lost_small_stack;
    uint64_t lost_posts;
    uint64_t backed_off;
    uint64_t partial_python_stacks, truncated_stacks;
    uint64_t unwind_stops[7]; /* by enum unwind_stop */
    uint64_t threads_armed, threads_unarmed, threads_without_perf;
    uint64_t handler_ns;
    uint64_t signal_taken;
    uint64_t own_threads_missing; /* 1 while they could not be started again after a fork */
    uint64_t activity; /* in wall mode: how often a look has found that a thread had run */
    uint64_t summons; /* how often the watcher has woken the exporter with a question or bad news */
    uint64_t dumps_asked; /* by way of the bell */
    uint64_t heap_samples;
    uint64_t heap_lost_bytes, heap_untracked_bytes; /* no room for the stack; or for the block */
    uint64_t heap_unhooked_libraries, heap_python_unhooked;
};

/* Where the interpreter goes after an instruction. */
enum sp_flow {
    SP_UNKNOWN,
    SP_GOES_ON,
    SP_EXTENDS,  /* on, and its argument is the high part of the next one's */
    SP_BRANCHES, /* on, or ahead by its argument */
    SP_JUMPS,    /* ahead by its argument */
    SP_LEAVES    /* back, or out of the function */
};

/* An effect is a change of the value stack's depth. */
struct sp_opcode {
    enum sp_flow flow;
    uint8_t caches;      /* the code units that follow it */
    uint8_t call_leaves; /* of a call: the items that are left in place of its operands */
    int16_t effects[16]; /* by the lowest four bits of its argument */
    int16_t effect_of_16, effect_of_256, effect_of_jump;
};

/* Call it for each opcode, before sampling first starts. */
void sp_set_opcode(uint8_t number, const struct sp_opcode *);

/* Find the interpreter's structures, test the checked reads and reset the counters.
 * Call it while stopped: first of all, and again after a fork. */
const char *sp_prepare(void);

/* Labels are the bytes held by this ContextVar, which must live for good. */
void sp_set_label_variable(uintptr_t variable, int64_t hash);

/* Leave this code object, which must live for good, out of all stacks. */
void sp_hide_code(uintptr_t code);

/* Record the calling thread's Python stack, as the handler would. */
void sp_sample_here(void);

/* Install our handler, for the life of the process. False if the signal is someone else's. */
bool sp_claim_signal(int signal);

const struct sp_kernel *sp_kernel(void);

/* 0 if perf events would work with this configuration, else an errno. */
int sp_try_perf(const struct sp_config *);

/* Arm and disarm the clocks of all threads. */
void sp_start(const struct sp_config *);
void sp_stop(void);

/* Hook the allocators and sample them; and undo that. The first `full_duty_ns` of CPU time are
 * sampled more closely than the rest. Stopping does nothing unless there are hooks. */
const char *sp_heap_start(int64_t full_duty_ns);
void sp_heap_stop(void);

/* Arm the calling thread now, and let our signals through to it if asked. */
void sp_thread_begin(bool unblock);

/* The calling thread has changed its mask. While it blocks our signals, it gets none. */
void sp_thread_follow_mask(void);

/* Put the functions of cpython/with_gil.c into a Python dict. */
void sp_make_builtins(uintptr_t dict);

/* A subscriber gets the rows from now on, until it is closed. Returns its number, or 0 without
 * memory. Once it has unsubscribed, calls with that number do nothing. */
uint32_t sp_subscribe(const struct sp_needs *);
void sp_close(uint32_t subscriber);
void sp_unsubscribe(uint32_t subscriber);

/* The spool entries that begin each of its segments, and those that begin each set of labels. */
void sp_describe(uint32_t subscriber, const char *preamble, size_t preamble_size,
                 const char *labels, size_t labels_size);

/* Bring the counters and all streams up to now. `settle` also closes the waits under way. */
void sp_flush(bool settle);

/* The next four fill a buffer that starts zeroed, and that must be released. */

/* Balanced totals, as a segment of a spool. `request` is for the form SP_BY_REQUEST. */
void sp_take(uint32_t subscriber, enum sp_part, uint64_t request, struct sp_buffer *out);

/* The numbers (uint64_t) of the requests that have rows, but no labels yet. */
void sp_list_unlabelled(bool settle, struct sp_buffer *out);

/* The addresses (uint64_t) of generated and kernel code that a stream has written unnamed. */
void sp_take_unnamed(uint32_t subscriber, struct sp_buffer *out);

/* Where every thread is now, as a segment that begins with these entries. Empty while stopped. */
void sp_take_snapshot(const char *preamble, size_t preamble_size, struct sp_buffer *out);

void sp_release(struct sp_buffer *);

/* A stream takes over this file, in place of its last one. If the host closes the descriptor,
 * `path` is opened. `spare_path` is for the copy that trims it. Either may be empty. */
void sp_attach(uint32_t subscriber, int descriptor, const char *path, const char *spare_path);

/* Append spool entries to a stream. */
void sp_append(uint32_t subscriber, const char *entries, size_t size);

struct sp_health sp_health(uint32_t subscriber);

/* Write such a snapshot to this directory whenever the bell there is rung, once our threads have
 * been started; an empty name ends that. And ring a bell. store/answering.h has the protocol. */
void sp_answer_in(const char *directory, size_t directory_size, const char *preamble,
                  size_t preamble_size);
bool sp_ring_bell(int descriptor);

/* The address never changes. */
struct sp_counters *sp_counters(void);

/* Our threads: the watcher, one that looks at waits, one that answers the bell, and the exporter,
 * which calls the Python callable `exporter(turn)` each time that it is woken. */
const char *sp_own_threads_start(uintptr_t exporter);
void sp_own_threads_stop(void);

/* Around a fork by Python, in the parent. */
void sp_own_threads_pause(void);
void sp_own_threads_resume(void);

/* The host's thread calls `callable(0)` in the child of a fork by C, and when our threads cannot be
 * started again. It must live for good. */
void sp_call_for_attention(uintptr_t callable);

/* Wake the exporter after this long, unless it is due sooner. */
void sp_wake_exporter(int64_t delay_ns);

/* In wall mode, wake it once, as soon as any thread of the host has run. */
void sp_wake_exporter_on_activity(void);

/* For the exporter: sleep until it is woken, or for a while. False as soon as its turn has ended.
 */
bool sp_exporter_wait(uint32_t turn);
bool sp_exporter_pause(uint32_t turn, int64_t ns);

/* Wait until a descriptor can be read, or written. False if the time ran out. */
bool sp_poll(int descriptor, bool writing, int milliseconds);

/* Append (thread id, running event loop) to a Python list for each thread that has one. */
void sp_list_event_loops(uintptr_t list);
