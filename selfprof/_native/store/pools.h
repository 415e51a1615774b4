/* Finds the caller of a native pool's sample: the Python thread that was inside the same library at
 * that time. The evidence comes a little later than the sample, which is held until then.
 * All of it needs `work_lock`. */
#pragma once

#include <sys/types.h>

#include "base/records.h"

enum placement {
    PLACED,
    NO_CALLER,
    SEVERAL_CALLERS
};

/* Takes note of a CPU sample. True if it is a native pool's, and has been held. */
bool pools_hold(const struct sample_record *);

/* Takes over a thread's wait, which was allocated with malloc. `cpu_ns` is the thread's clock. */
void pools_note_wait(struct sample_record *, int64_t cpu_ns);

/* Whether the wait that was noted with this clock is known. If so, it has lasted until now. */
bool pools_extend_wait(pid_t tid, int64_t cpu_ns);

/* Gives up the samples whose evidence is in, or all of them. */
void pools_release(bool all, void (*take)(const struct sample_record *sample, enum placement,
                                          const struct sample_record *caller));

void pools_clear(void);
