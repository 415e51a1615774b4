/* Turns the ring's records into the batch that Python takes. All of it needs `work_lock`.
 *
 * Each distinct frame gets an id and is described once, so a sample shrinks to a row of ids, and
 * equal rows are added up. The watcher does this without the GIL, which lets samples outlast a C
 * call that holds it for long. */
#pragma once

#include "base/records.h"

/* Empty the ring. Returns the number of bytes that it held. */
size_t digest_ring(void);

/* Add a sample that did not come through the ring. */
void digest_sample(const struct sample_record *);

uint32_t digest_reserve_frames(uint32_t count);

/* Hand over the batch, which is valid until the next call, and begin another. */
const struct sp_batch *digest_take(void);

/* Drop the batch under way, and start the ids again. */
void digest_end_epoch(void);

/* Forget everything. No handler may be running. */
void digest_reset(void);
