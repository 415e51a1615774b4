/* The labels that the store treats specially, and how to take a set of labels apart. */
#pragma once

#include "store/entries.h"

#define OTHER_LABEL LITERAL("[other]")

struct label {
    struct bytes entry, key;
};

/* Takes the first label off the entries of a set. False at their end. */
bool label_next(struct bytes *rest, struct label *);

/* Whether it is `trace_id` or `span_id`. Every trace has new ones, so no cap applies to them. */
bool label_is_id(struct bytes key);

/* Whether it is `endpoint` or `task`. */
bool label_names_request(struct bytes key);
