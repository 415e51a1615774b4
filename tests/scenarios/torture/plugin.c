/* A library to load and unload. Each PADDING gives other unwind rules at the same addresses. */
#include <stdlib.h>

static __thread volatile unsigned sink;

__attribute__((noinline)) static void step(int i) {
    volatile char padding[PADDING];
    padding[i % PADDING] = (char)i;
    sink += padding[i % PADDING];
}

void plugin_work(int steps) {
    void *volatile block = malloc(100000);
    for (int i = 0; i < steps; i++)
        step(i);
    free(block);
}
