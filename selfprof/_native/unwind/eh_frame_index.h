/* Unwind data that only a module's file can lead to: .eh_frame without a search table, and
 * .debug_frame. Not for signal context. */
#pragma once

#include "unwind/eh_frame.h"

/* NULL if there is nothing to add, or if the file is no longer the one that was loaded. */
struct frame_index *eh_frame_index_build(const struct module *);

/* Make the table of an index whose other fields are set. */
bool eh_frame_index_fill(struct frame_index *);

void eh_frame_index_free(struct frame_index *);
