/* Tells a pool's thread that waits for work from a thread whose wait keeps somebody waiting. */
#pragma once

#include "base/records.h"

/* Whether a blocked thread with these frame ids, leaf first, waits for work. */
bool is_parked(const uint32_t *frames, size_t count);
