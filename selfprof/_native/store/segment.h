/* Encodes rows as a segment of a spool. It remembers what it has described, so its output must be
 * kept whole and in order. A table of totals goes to Python in the same form. */
#pragma once

#include "store/balance.h"
#include "store/entries.h"
#include "store/memory_account.h"

enum {
    RECENT_STACKS = 16 /* a new stack is written as the root of one of these, and its own frames */
};

/* What a subscriber says of itself. Python gives the first two, as spool entries. */
struct description {
    struct sp_buffer preamble; /* the process, the types of the values, and lasting notices */
    struct sp_buffer labels;   /* those of every row */
    uint32_t values;           /* a bit for each sp_value that it wants */
};

/* The numbers that a segment has given to the ids of one table, plus 1. */
struct numbering {
    struct sp_buffer by_id;
    uint32_t count;
};

/* It starts zeroed. */
struct segment {
    struct sp_buffer output;  /* for the owner to take, and to empty */
    struct sp_buffer entries; /* of the next record; the owner may add some */
    struct sp_buffer unnamed; /* addresses of generated and kernel code, for the owner to take */
    bool begun;

    struct numbering modules, codes, frames, stacks, labels;
    uint32_t recent[RECENT_STACKS];
    uint64_t frame_sweeps, row_sweeps;
};

/* Whether the next window will begin a segment. */
bool segment_will_begin(const struct segment *);

/* The rows must be sorted by time. Returns whether it had to begin another segment first. */
bool segment_put_window(struct segment *, const struct description *, const struct window *,
                        const struct sp_buffer *rows, const struct memory_part *);

/* Have the next window begin a segment. */
void segment_end(struct segment *);

/* Appends a segment that consists of one empty entry. */
void segment_put_mark(struct sp_buffer *, enum tag);

void segment_free(struct segment *);
