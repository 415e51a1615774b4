"""The names of the frames that selfprof adds to a profile."""

# Each of these is a whole stack. With them, a profile adds up to the process's CPU time.
LOST = "[lost]"  # sampled, but there was no room to keep it
UNSAMPLED = "[unsampled]"  # CPU time that no signal reported
SELFPROF = "[selfprof]"  # our own threads
OTHER_PROCESSES = "[other processes]"  # CPU time of descendants that could not be sampled

# These stand inside a stack.
TRUNCATED = "[truncated]"  # frames left out of the middle of a very deep stack
NATIVE_GAP = "[native gap]"  # native unwinding stopped here; the Python callers follow
PARTIAL = "[partial]"  # the interpreter was between two consistent states
NO_PYTHON = "[no Python frames]"  # the whole stack, when native frames are off or hidden
POOL = "[pool]"  # the code that a pool thread works for stands above, and its own stack below
AWAITING = "[awaiting]"  # root of a suspended task's stack, in wall mode

# A notice that begins so explains the UNSAMPLED and SELFPROF time at the edges of processes' lives.
EDGES_NOTICE = "processes are not sampled while they start and shut down"
