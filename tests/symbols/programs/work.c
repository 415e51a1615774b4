#include "work.h"
#include <stdio.h>
#include <stdlib.h>

long unused_export(long value) {
    return value + 1;
}

static __attribute__((noinline)) long hot_static(long count) {
    long total = 0;
    for (long i = 0; i < count; i++) {
        total += mix_twice(total + i);
    }
    return total;
}

__attribute__((cold, noinline)) void complain(void) {
    fputs("negative: ", stderr);
}

long entry(long count) {
    if (count < 0) {
        complain();
        fprintf(stderr, "%ld\n", mix(count));
        abort();
    }
    return hot_static(count) + hot_static(count / 2);
}
