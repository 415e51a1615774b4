/* Reads the texts and numbers in what Python's `marshal` wrote, in its version 2.
 * Labels come in that form, because no other is as quick to make in Python. */
#pragma once

#include "store/buffer.h"

struct item {
    bool is_number;
    int64_t number;
    struct bytes text; /* of a str, in UTF-8 that may hold surrogates; or of a bytes */
};

/* Takes the next text or number from `rest`, whatever container it is in. False at the end. */
bool marshal_next(struct bytes *rest, struct item *);
