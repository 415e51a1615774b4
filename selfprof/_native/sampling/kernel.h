/* What differs between the kernels that we may run on. */
#pragma once

#include "base/records.h"

/* The answers of core.h's sp_kernel. They are found at the first call, which is not for signal
 * context. */
const struct sp_kernel *kernel_traits(void);

/* Give the calling thread a table of descriptors of its own, which is empty, if that is allowed. */
bool kernel_leave_descriptors(void);

/* Call it first, on a thread of the host. Under a seccomp filter it makes a trial. */
void kernel_try_leaving_descriptors(void);
