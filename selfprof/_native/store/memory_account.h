/* What one subscriber keeps of memory: resident memory and, if it wants them, the heap's levels. */
#pragma once

#include "store/footprint.h"
#include "store/label_sets.h"
#include "store/live.h"

/* What goes with one window. */
struct memory_part {
    struct sp_buffer levels;  /* rows, as live_list_changes gives them, added up */
    struct sp_buffer entries; /* its readings */
};

/* It starts zeroed, and must not move once it has begun. */
struct memory_account {
    bool has_heap, closed;
    struct moment peaks[2]; /* by enum sp_part; a stream's window is its interval */
    struct moment written;  /* of a stream: the end of its last window */
    struct moment step;     /* of a table: the peak since its last reading */
    struct footprints footprints[2];
    struct footprint last;          /* that a stream has written */
    int64_t seen_peak, seen_faults; /* by getrusage, when memory last seemed to have grown */
    struct memory_part final[2];    /* the heap is forgotten before a closed table is taken */
};

void memory_account_begin(struct memory_account *, bool has_heap, bool is_stream);

/* For a table, at each round of the watcher. */
void memory_account_tend(struct memory_account *);

/* For a table. Taking an interval begins the next. */
struct memory_part memory_account_take(struct memory_account *, enum sp_part, struct label_cap *);
void memory_account_close(struct memory_account *, struct label_cap *);

/* For a stream: the changes since its last window, or else everything and the rows `earlier`. */
struct memory_part memory_account_changes(struct memory_account *, bool begins_segment,
                                          const struct sp_buffer *earlier, bool last);
void memory_account_written(struct memory_account *);

void memory_account_mark(struct memory_account *);
void memory_account_free(struct memory_account *);
void memory_part_free(struct memory_part *);
