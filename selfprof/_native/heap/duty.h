/* Lowers the cost of a long run. Any hook on pymalloc undoes the compiler's inlining of it, so
 * after a while those hooks are in place for only one CPU sample in four, chosen by chance. Their
 * samples are weighed to match. Large blocks, and all frees, are always seen. */
#pragma once

#include "base/records.h"

/* The first `full_ns` of CPU time are at full duty. */
void duty_begin(int64_t full_ns);
void duty_end(void);

/* Signal context: a CPU sample of this weight has been taken. */
void duty_tick(int64_t weight);

/* Goes back to full duty if CPU samples have stopped coming. Call it often, with `work_lock`. */
void duty_check(void);
