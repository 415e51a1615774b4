/* Calls through code in anonymous memory, shaped like CPython's perf trampolines. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#pragma GCC visibility push(default)

void leaf(long rounds);

#if defined(__x86_64__)
static const uint8_t trampoline[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3};
/* The increment hides the exit, which leaves the frame record as the only way out. */
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0xff, 0xc0, 0x5d, 0xc3};
#else
static const uint32_t trampoline[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0060, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0060,
                                  0x91000400, 0xa8c17bfd, 0xd65f03c0};
#endif

typedef void generated(long rounds, long, long, void (*)(long));
static generated *trampoline_copy, *framed_copy;

static generated *install(const void *code, size_t size) {
    char *pages = mmap(NULL, 2 << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *copy = pages + (1 << 16); /* nothing before it can be read */
    mprotect(copy, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(copy, code, size);
    __builtin___clear_cache(copy, copy + size);
    return (generated *)copy;
}

__attribute__((constructor)) static void generate(void) {
    trampoline_copy = install(trampoline, sizeof trampoline);
    framed_copy = install(framed, sizeof framed);
}

void through_trampoline(long rounds) {
    trampoline_copy(rounds, 0, 0, leaf);
    __asm__ volatile("");
}

void through_framed(long rounds) {
    framed_copy(rounds, 0, 0, leaf);
    __asm__ volatile("");
}
