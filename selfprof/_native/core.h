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
    bool kernel, native, wall;
    bool timed;              /* keep each sample apart, rather than add up equal ones */
    bool interpreter_frames; /* keep its eval frames, and the places inside its other functions */
};

/* Frame ids below SP_MARKERS are these, in every epoch. */
enum sp_marker {
    SP_LOST,
    SP_UNSAMPLED,
    SP_SELFPROF,
    SP_TRUNCATED,
    SP_NATIVE_GAP,
    SP_PARTIAL,
    SP_NO_PYTHON,
    SP_AWAITING,
    SP_MARKERS
};

enum sp_kind {
    SP_PYTHON,
    SP_NATIVE,
    SP_KERNEL,
    SP_MARKER,
    SP_RESERVED
};

enum sp_role {
    SP_LEAF,
    SP_EVAL,
    SP_BETWEEN,
    SP_ROOT
};

enum sp_state {
    SP_RUNNING,
    SP_RUNNABLE,
    SP_GIL,
    SP_BLOCKED
};

/* Python unpacks the next four with the struct module: keep decode.py in step. */
struct sp_sample {
    int64_t time_ns; /* CLOCK_MONOTONIC */
    int64_t weight, wall_ns;
    uint32_t tid, count, state;
    uint32_t stack_start, labels_start, labels_end; /* in the heap: frame ids, then labels */
    uint32_t holder_frame, holder_tid;              /* of the GIL, in state SP_GIL; else 0 */
};

/* Describes the next frame id. */
struct sp_frame {
    uint64_t address;
    uint32_t kind, role;
    uint32_t owner;  /* index of the code, or id of the module */
    uint32_t detail; /* the line, or the offset in the function */
};

/* Describes the next code index. Module name, qualified name and file name follow it. */
struct sp_code {
    int32_t first_line;
    uint32_t sizes[3];  /* in bytes */
    uint32_t widths[3]; /* bytes a character */
};

/* The path, the build id and the image follow it. */
struct sp_module {
    uint64_t bias, start, end, file_offset, inode;
    uint32_t id, interpreter;
    uint32_t sizes[3];
    uint32_t unused;
};

struct sp_buffer {
    char *data;
    size_t size, capacity;
};

/* What has been gathered since the last take. */
struct sp_batch {
    bool ends_epoch; /* frame ids and code indexes start again after this batch */
    struct sp_buffer samples, heap, frames, codes, modules;
};

/* These only rise, until sp_prepare. */
struct sp_counters {
    uint64_t samples;
    uint64_t lost_weight;
    uint64_t lost_ring_full, lost_backlog_full, lost_no_scratch, lost_small_stack;
    uint64_t backed_off;
    uint64_t partial_python_stacks, truncated_stacks;
    uint64_t unwind_stops[7]; /* by enum unwind_stop */
    uint64_t threads_armed, threads_unarmed, threads_without_perf;
    uint64_t handler_ns;
    uint64_t signal_taken;
};

/* Find the interpreter's structures, test the checked reads and forget all samples.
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

/* 0 if perf events would work with this configuration, else an errno. */
int sp_try_perf(const struct sp_config *);

/* Arm and disarm the clocks of all threads. */
void sp_start(const struct sp_config *);
void sp_stop(void);

/* Arm the calling thread now, and let our signals through to it if asked. */
void sp_thread_begin(bool unblock);

/* The batch is valid until the next call. `settle` also closes the waits that are under way. */
const struct sp_batch *sp_take(bool settle);

/* For a caller that failed to read a batch: drop the one under way, and start the ids again. */
void sp_end_epoch(void);

/* Frame ids for the caller to define. They belong to the next batch. 0 if there is no room. */
uint32_t sp_reserve_frames(uint32_t count);

/* The address never changes. */
struct sp_counters *sp_counters(void);

/* Our two threads: the watcher, and one that calls the Python callable `collector(turn)`.
 * If they are running already, they are only woken. */
const char *sp_own_threads_start(uintptr_t collector);
void sp_own_threads_stop(void);
int64_t sp_own_threads_cpu_ns(void);

/* Around a fork by Python, in the parent. */
void sp_own_threads_pause(void);
void sp_own_threads_resume(void);

/* In the child of a fork by C, call `callable(0)` once Python runs again. It must live for good. */
void sp_call_after_c_fork(uintptr_t callable);

/* For the collector. Sleeps, and returns false as soon as the collector of this turn should end. */
bool sp_collector_wait(uint32_t turn, int64_t ns);

/* Append (thread id, running event loop) to a Python list for each thread that has one. */
void sp_list_event_loops(uintptr_t list);
