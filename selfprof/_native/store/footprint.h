/* The process's resident memory, beside what the heap samples say of it. */
#pragma once

#include "store/buffer.h"

/* In bytes. It is laid out as the numbers of its spool entry. */
struct footprint {
    int64_t time_ns;
    int64_t resident, in_files; /* the second is part of the first */
    int64_t peak_resident;      /* since the process began */
    int64_t live, peak_live;    /* the peak is since the reading before */
};

/* Without /proc, the first three are 0. */
struct footprint footprint_read(void);

/* Memory sampling begins: what is resident now is memory that it cannot explain. */
void footprint_note_start(void);

/* Readings at even steps. When there are too many, the steps are doubled. It starts zeroed. */
struct footprints {
    struct sp_buffer readings;
    int64_t step_ns;
};

bool footprints_are_due(const struct footprints *, int64_t now);
void footprints_add(struct footprints *, struct footprint);

/* Appends the entries of a window that has these readings. */
void footprints_put(struct sp_buffer *entries, const struct footprint *, size_t count,
                    bool with_heap);
