/* Appends every row, with its time, to a spool. */
#pragma once

#include "store/label_sets.h"
#include "store/segment.h"
#include "store/spool_file.h"
#include "store/totals.h"

struct stream {
    struct spool_file file;
    struct segment segment;
    struct running_balance balance;
    struct label_cap cap;
    int64_t cap_began_ns;
    struct table promises;   /* the requests whose rows were written without their labels */
    struct totals allocated; /* all that it has written, if segments begin with that */
    struct sp_health health;
    bool attached, failing;
};

/* Writes the rows and empties the buffer. If that fails it returns false, and leaves rows of
 * [lost] in their place. */
bool stream_write(struct stream *, const struct description *, const struct window *,
                  struct sp_buffer *rows, struct memory_account *, bool last);

/* Says that nothing is missing, and closes the file. */
void stream_end(struct stream *);

/* Whether it has written addresses that Python could name. It drops those that nobody can. */
bool stream_wants_names(struct stream *);

void stream_free(struct stream *);
