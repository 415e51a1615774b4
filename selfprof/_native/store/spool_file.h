/* The file of a spool. It stays open, since the process may give up its rights.
 *
 * With a cap it is a flight recorder: before it would grow beyond that, its newest segments are
 * copied to another file, which then takes its name. */
#pragma once

#include <sys/types.h>

#include "store/buffer.h"

enum {
    MAX_SEGMENT_STARTS = 64
};

struct spool_file {
    int descriptor; /* or -1 */
    dev_t device;
    ino_t inode;
    char *path, *spare_path;
    size_t max_bytes; /* or 0 */
    size_t size;      /* as we left it */
    int lasting_error;

    size_t starts[MAX_SEGMENT_STARTS], start_count; /* of its latest segments */
    size_t segment_bytes;                           /* of the last one */
};

/* Takes over the descriptor, and closes the last one. With an empty path it is never reopened. */
void spool_file_attach(struct spool_file *, int descriptor, const char *path,
                       const char *spare_path);

/* Whole or not at all. Returns 0, or an errno: then the next bytes must begin a segment. */
int spool_file_append(struct spool_file *, struct bytes, bool begins_segment);

/* Whether another segment should begin, so that the older ones can be dropped in small parts. */
bool spool_file_wants_segment(const struct spool_file *);

/* Safe in the child of a fork. */
void spool_file_close(struct spool_file *);

void spool_file_free(struct spool_file *);
