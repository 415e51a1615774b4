/* The built-in function by which Python tells the store what no sample shows. */
#pragma once

#include <stdbool.h>

/* Posts are dropped unless they are allowed. In the child of a fork, the ring is cleared first. */
void post_allow(bool allowed);
