/* Requests, whose labels are known only once the framework has chosen a route.
 *
 * A sample carries just its request's number. The request's own thread posts the labels when it
 * ends, and the exporter is asked for those of a request that takes long. */
#pragma once

#include "store/rows.h"

struct request {
    uint32_t labels; /* the id of a set; 0 until it has a route or has ended */
    bool ended, slow;
    int64_t first_ns, last_ns; /* when it was heard of */
    int64_t asked_ns;
};

/* NULL if it is unknown. */
const struct request *requests_find(uint64_t number);

/* It has a sample. */
void requests_note(uint64_t number, int64_t now);

/* `labels` is a marshalled dict. */
void requests_post(enum sp_post, uint64_t number, struct bytes labels, int64_t now);

/* Adds its request's labels to the row. False if they are not known yet. */
bool requests_label(struct row *);

/* Whether a request has lacked labels for this long, and Python was not asked for them lately. */
bool requests_overdue(int64_t now, int64_t patience_ns);

/* Appends the numbers of the requests that lack labels. */
void requests_list_unlabelled(struct sp_buffer *numbers);

void requests_expire(int64_t now);
void requests_mark(void);
void requests_clear(void);
