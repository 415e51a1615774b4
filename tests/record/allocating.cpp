// Allocations of every form, for the tests of memory sampling.
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <malloc.h>
#include <new>
#include <thread>
#include <vector>

struct alignas(256) Aligned {
    char bytes[4096];
};

static void *volatile kept;
static void (*volatile free_by_pointer)(void *) = free;
static std::atomic<bool> churning;
static std::vector<std::thread> churners;

#define FORM(name, allocate, release)                                                              \
    __attribute__((noinline)) void by_##name(size_t count, int keep) {                             \
        for (size_t i = 0; i < count; i++) {                                                       \
            auto block = allocate;                                                                 \
            kept = block;                                                                          \
            if (!keep)                                                                             \
                release;                                                                           \
        }                                                                                          \
    }

static void *from_posix_memalign(size_t size) {
    void *block;
    return posix_memalign(&block, 64, size) ? nullptr : block;
}

extern "C" {

// Each block has 4096 bytes.
FORM(malloc, malloc(4096), free(block))
FORM(pointer, malloc(4096), free_by_pointer(block))
FORM(calloc, calloc(64, 64), free(block))
FORM(realloc, realloc(kept = malloc(8), 4096), free(block))
FORM(reallocarray, reallocarray(nullptr, 64, 64), free(block))
FORM(aligned_alloc, aligned_alloc(64, 4096), free(block))
FORM(posix_memalign, from_posix_memalign(4096), free(block))
FORM(new, new char[4096], delete[] block)
FORM(nothrow, new (std::nothrow) char[4096], delete[] block)
FORM(aligned_new, new Aligned, delete block)

void *allocate_one(size_t size) {
    return kept = malloc(size), kept;
}

void free_one(void *block) {
    free(block);
}

void *address_of_malloc(void) {
    return (void *)malloc;
}

// Returns the number of the first thing that was not as without hooks, or 0.
int fail_in_every_way(void *block) {
    volatile size_t huge = SIZE_MAX / 2;
    errno = 0;
    if ((kept = malloc(huge)) || errno != ENOMEM)
        return 1;
    if ((kept = calloc(huge, 4)) || (kept = realloc(block, huge)) || from_posix_memalign(huge))
        return 2;
    errno = 0;
    if ((kept = reallocarray(block, huge, 4)) || errno != ENOMEM)
        return 3;
    try {
        kept = new char[huge];
        return 4;
    } catch (const std::bad_alloc &) {
    }
    for (int i = 0; i < 1000; i++) {
        errno = EDOM;
        kept = malloc(100000);
        free(kept);
        if (*(volatile int *)&errno != EDOM)
            return 5;
    }
    return 0;
}

// Threads that allocate, free each other's blocks, and load and unload a library.
void begin_churn(const char *library) {
    static std::atomic<char *> passed[64];
    churning = true;
    for (unsigned seed = 1; seed <= 2; seed++)
        churners.emplace_back([seed]() mutable {
            while (churning) {
                size_t size = 16 + (rand_r(&seed) % 1000 << rand_r(&seed) % 10);
                char *block = (char *)realloc(malloc(size / 2), size);
                memcpy(block, "intact", 7);
                block = passed[rand_r(&seed) % 64].exchange(block);
                if (block && strcmp(block, "intact"))
                    abort();
                free(block);
            }
        });
    churners.emplace_back([library] {
        for (int round = 0; churning; round++) {
            void *handle = dlopen(library, round % 2 ? RTLD_NOW : RTLD_LAZY);
            ((void (*)(size_t, int))dlsym(handle, "by_malloc"))(100, 0);
            dlclose(handle);
        }
    });
}

void end_churn(void) {
    churning = false;
    for (auto &thread : churners)
        thread.join();
    churners.clear();
}
}
