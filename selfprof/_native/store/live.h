/* The rows of the sampled blocks that are live, and of those that were at some earlier moment.
 *
 * Every change gets a number. A moment is such a number, with the rows of the blocks that were live
 * then and have been freed since. So a new peak costs no copy, however often one is reached. */
#pragma once

#include "store/rows.h"

struct moment {
    struct moment *next;
    bool is_peak; /* then it moves on at each new high */
    uint64_t number;
    int64_t bytes; /* the total of live bytes */
    struct sp_buffer freed;
};

/* The moment is now, and is kept up until it is dropped. It starts zeroed. */
void live_follow(struct moment *, bool is_peak);
void live_drop(struct moment *);

/* False for a moment that is not followed. */
bool live_has_changed(const struct moment *since);

/* These two come from the ring. `row` has the stack and labels of the allocation, or is NULL. */
void live_add(const struct allocation_record *, const struct row *);
void live_remove(const struct free_record *);

/* Call it after each drain of the ring. */
void live_catch_up(void);

/* Appends what must be added to the rows of `since` to give those of now, and to those of now to
 * give those of `peak`. Some of the values are negative. `since` may be NULL, for no rows. */
void live_list_changes(const struct moment *since, const struct moment *peak,
                       struct sp_buffer *rows);

/* Call it before a sweep. */
void live_mark(void);

void live_clear(void);
