/* Works a little and then blocks, over and over, in a call that takes long to reach its sleep. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stddef.h>

int count_interrupted(int calls) {
    struct pollfd ignored[500];
    for (size_t i = 0; i < 500; i++)
        ignored[i] = (struct pollfd){.fd = -1};
    int failed = 0;
    for (int call = 0; call < calls; call++) {
        for (volatile int step = 0; step < call % 97 * 1000; step++) {
        }
        failed += ppoll(ignored, 500, &(struct timespec){0, 40000}, NULL) < 0 && errno == EINTR;
    }
    return failed;
}
