/* Stalls of an event loop and pauses for garbage collection, inferred from samples: those of one
 * thread that have the same step, or the same collection, belong together.
 *
 * Rows are added up, and none can wait for the end of its pause, which may never come. So from the
 * sample at which a pause has become long enough, each has the labels
 *
 *     NAME=yes       where NAME is `stall` or `gc_pause`
 *     NAME_ms        the length so far, to two digits, so that the values are few
 *     NAME_head_ms   only on the first, which counts as one sample: the time that had no label
 *
 * From any sum of such rows, a reader gets the number of pauses, the longest and their total. */
#pragma once

#include "store/rows.h"

/* Call it once for each sample, with the ids of its frames. */
void pauses_note(const struct sample_record *, const uint32_t *frames, size_t count);

/* Label a row of the sample that was noted last. */
void pauses_label(struct sp_buffer *set, struct row *);
