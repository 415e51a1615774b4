/* Three functions that call each other. PADDING changes their frames and little else. */
#ifndef PADDING
#define PADDING 40
#endif

#pragma GCC visibility push(default)

#define KEEP(value) __asm__ volatile("" ::"r"(value) : "memory")

__attribute__((noinline)) static void inner(long rounds) {
    for (long i = 0; i < rounds; i++)
        KEEP(i);
}

__attribute__((noinline, section("far"))) static void middle(long rounds) {
    /* A stale return address in here would rightly stop a walk by frame pointers. */
    volatile long padding[PADDING / 8];
    for (int i = 0; i < PADDING / 8; i++) {
        padding[i] = 0;
        KEEP(padding);
    }
    inner(rounds);
    KEEP(padding);
}

void outer(long rounds) {
    middle(rounds);
    KEEP(rounds);
}
