/* Where every thread is at this moment. It needs no GIL, and signals nobody.
 *
 * A waiting thread is read as in wall mode, and a running one gives its next sample. The result is
 * a segment of a spool with one row for each thread, whose values are those of sp_thread_value. */
#pragma once

#include "store/buffer.h"

/* Needs `work_lock`, and keeps it while it waits for samples. `out` stays empty unless sampling.
 * It covers the threads in the table and does not scan for more, so any thread may call it. */
void snapshot_take(struct bytes preamble, struct sp_buffer *out);
