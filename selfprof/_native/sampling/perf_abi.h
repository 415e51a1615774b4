/* The little of perf_event_open(2) that we use. It is spelled out because build machines often have
 * no kernel headers (Alpine), or ones that are older than the kernel that the wheel will meet. */
#pragma once

#include <stdint.h>

struct perf_attributes {
    uint32_t type, size;
    uint64_t number, period, sample_type, read_format, flags;
    uint32_t wakeup_events, unused_type;
    uint64_t unused;
};

struct perf_ring_header {
    char unused[1024];
    uint64_t head, tail;
};

enum {
    PERF_HARDWARE = 0,
    PERF_SOFTWARE = 1,
    PERF_WANT_CALL_CHAIN = 1 << 5,
    PERF_OPEN_CLOEXEC = 1 << 3,
    PERF_SAMPLE_RECORD = 9,
};

#define PERF_DISABLED (UINT64_C(1) << 0)
#define PERF_NO_KERNEL (UINT64_C(1) << 5)
#define PERF_NO_HYPERVISOR (UINT64_C(1) << 6)
#define PERF_NO_USER_CHAIN (UINT64_C(1) << 22)
#define PERF_REMOVE_ON_EXEC (UINT64_C(1) << 36) /* Linux 5.13 */

#define PERF_ENABLE 0x2400UL
#define PERF_SET_PERIOD 0x40082404UL
#define PERF_GET_ID 0x80082407UL

#define PERF_FIRST_CONTEXT_MARK ((uint64_t)-4095)
