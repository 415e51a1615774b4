"""The keys of the labels that selfprof adds to a profile."""

PID = "pid"
COMMAND = "command"  # the name of a process, where a profile has several
THREAD = "thread"
ENDPOINT = "endpoint"  # the method and route of a web request
TASK = "task"  # the name of a task queue's job
OF_REQUESTS = (ENDPOINT, TASK)
OF_TRACES = ("trace_id", "span_id")
STATE = "state"  # wall mode: running, runnable, gil or blocked
GIL_HOLDER = "gil_holder"  # with state=gil: the Python function that held the GIL
GIL_HOLDER_THREAD = "gil_holder_thread"
LOCK_HOLDER = "lock_holder"  # with state=blocked: the same for a lock that records its holder
LOCK_HOLDER_THREAD = "lock_holder_thread"
PARKED = "parked"  # "yes" where a pool or a server waits for work; reports leave these out at first
OF_WAITS = (STATE, GIL_HOLDER, GIL_HOLDER_THREAD, LOCK_HOLDER, LOCK_HOLDER_THREAD, PARKED)
STALL = "stall"  # this and the next are "yes" in a pause; store/pauses.h explains OF_PAUSES
GC_PAUSE = "gc_pause"
OF_PAUSES = ("stall_ms", "stall_head_ms", "gc_pause_ms", "gc_pause_head_ms")
POOL_CALLERS = "pool_callers"  # "none" or "several", where the option pools found no one caller
OBJECT_TYPE = "object_type"  # of live memory that holds a Python object
BYTES_PER_SAMPLE = "bytes_per_sample"  # of memory; absent if the blocks were sure to be sampled
OF_MEMORY = (OBJECT_TYPE, BYTES_PER_SAMPLE)

OTHER = "[other]"  # a label's value, once its key has too many
