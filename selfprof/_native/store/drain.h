/* Turns the ring's records into rows, and gives those to the subscribers. */
#pragma once

#include "base/records.h"

/* Empty the ring. Returns the number of bytes that it held. */
size_t drain_ring(void);

/* If it is set, it sees each sample that leaves the ring. */
extern void (*drain_observer)(const struct sample_record *);

/* For a thread's wait, which does not come through the ring. Returns whether it is parked. */
bool drain_wait(const struct sample_record *);

/* When a request was last said to be suspended, in a task or a greenlet. */
int64_t drain_last_suspended_request_ns(void);

/* Pass on the samples of native pools that were held: those whose callers can be told, or all. */
void drain_pools(bool all);
