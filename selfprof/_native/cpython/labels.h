/* Reads a thread's labels: the bytes that our ContextVar holds in its context. Signal context. */
#pragma once

#include "base/memory.h"

/* Copies at most MAX_LABEL_BYTES to `out`. Returns the size: 0 if there are none, or in doubt. */
size_t labels_read(struct memory *, uintptr_t state, char *out);
