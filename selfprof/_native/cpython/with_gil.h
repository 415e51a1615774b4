/* The few functions that Python must be able to call without giving up the GIL. */
#pragma once

#include <stdbool.h>

/* Posts are dropped unless they are allowed. In the child of a fork, the ring is cleared first. */
void post_allow(bool allowed);
