/* Django's templates, which are trees of nodes and have no code of their own. Signal context. */
#pragma once

#include "base/memory.h"
#include "base/records.h"

/* A Python frame for the template and line of the node that this frame of `render_annotated` is
 * rendering. Its key is 0 if there is none. A proven frame is alive, and owns its first argument.
 */
struct frame templates_django_node(struct memory *, uintptr_t frame, bool proven);
