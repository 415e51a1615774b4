/* Sets of labels, interned as their spool entries. Of two with the same key, the later holds. */
#pragma once

#include "store/entries.h"
#include "store/table.h"

extern struct table label_table;

/* These three append to a set that is being made. */
void label_put(struct sp_buffer *, enum tag, struct bytes key, struct bytes value);
void label_put_marshalled(struct sp_buffer *, struct bytes dicts);
void label_put_set(struct sp_buffer *, uint32_t id);

/* The id of the set that was made, or 0 without memory. Empties the buffer. */
uint32_t label_sets_intern(struct sp_buffer *);

/* Keeps the keys and values of one profile few. It starts zeroed. */
struct label_cap {
    struct table keys, labels;
    struct sp_buffer capped; /* a map between the ids of sets */
};

/* The set without the keys beyond the cap, and with [other] for the values beyond it. */
uint32_t label_cap_apply(struct label_cap *, uint32_t id);

/* Call it when the ids of sets may be given up. */
void label_cap_forget_ids(struct label_cap *);

void label_cap_clear(struct label_cap *);
