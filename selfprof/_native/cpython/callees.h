/* What Python frames are running that has no frame of its own: a built-in, or a node of a Django
 * template. Signal context. */
#pragma once

#include "cpython/pyframes.h"

/* Fills `callee` in the frames that pyframes_read has found. */
void callees_find(struct python_stack *, struct memory *, bool with_builtins);
