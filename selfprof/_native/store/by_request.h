/* Keeps the totals of each request that is under way, in case it turns out to be slow. */
#pragma once

#include "store/totals.h"

/* It starts zeroed. */
struct by_request {
    struct table totals;
    int64_t crowded_ns; /* when a row last found no room */
};

/* A request that is new starts with a copy of `empty`. */
void by_request_add(struct by_request *, const struct totals *empty, const struct row *);

/* Drop the requests that have ended without being slow. */
void by_request_expire(struct by_request *);

/* Appends the request's rows, with its labels. Returns a notice, or NULL. */
const char *by_request_take(struct by_request *, uint64_t request, bool forgets,
                            struct sp_buffer *rows);

void by_request_mark(struct by_request *);
void by_request_clear(struct by_request *);
