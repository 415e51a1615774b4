/* Those who want rows. Each is a table of totals, a stream, or a table for each request. */
#pragma once

#include "store/by_request.h"
#include "store/stream.h"
#include "store/totals.h"

struct subscriber {
    struct subscriber *next;
    uint32_t number;
    struct sp_needs needs;
    struct description description;
    bool closed;

    struct sp_buffer pending; /* rows that are not yet added up, or written */
    struct meters meters;     /* at the end of the window */
    struct window window;

    struct totals totals;
    struct totals earlier; /* of the intervals that were taken */
    struct window earlier_window;
    struct totals allocations, earlier_allocations; /* apart, since they are thinned by bytes */
    struct memory_account memory;
    struct stream stream;
    struct by_request by_request;
};

/* NULL without memory, or if there is no such subscriber. */
struct subscriber *subscribers_add(const struct sp_needs *);
struct subscriber *subscribers_find(uint32_t number);

void subscribers_remove(struct subscriber *);
void subscribers_remove_all(void);

bool subscribers_exist(void);
bool subscribers_include_stream(void);

/* A pool thread's sample makes two rows: with its caller, and without. */
enum audience {
    EVERYONE,
    WITH_POOLS,
    WITHOUT_POOLS
};

void subscribers_receive(const struct row *, enum audience);

/* Add up the rows whose labels are known. */
void subscribers_add_up(void);

/* Append to every stream. Unless `even_if_idle`, one without rows is left for up to a second. */
void subscribers_write(int64_t now, bool even_if_idle);

bool subscribers_want_names(void);

/* Give up the ids that no row needs, if it is time for that. No other id may be held meanwhile. */
void subscribers_sweep(void);

/* It gets no more rows, and its window ends. */
void subscriber_close(struct subscriber *);

/* Fills `out` with a segment. `request` is for a subscriber that keeps requests apart. */
void subscriber_take(struct subscriber *, enum sp_part, uint64_t request, struct sp_buffer *out);

/* In the child of a fork: close the parent's files. */
void subscribers_after_fork(void);
