/* Tells a wait for work, as a pool's or an idle server's, from one that keeps somebody waiting.
 * The functions take frame ids, leaf first, and are for waits without a request or labels. */
#pragma once

#include "base/records.h"

/* Set, atomically, once a request has begun. */
extern bool has_requests;

bool is_parked(const struct sample_record *blocked, const uint32_t *frames, size_t count);

/* Of a suspended task. */
bool is_parked_task(const uint32_t *frames, size_t count);
