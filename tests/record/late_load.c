/* To be preloaded. It loads a library in the middle of the watcher's round: after the watcher has
 * asked the loader whether anything changed, and before it walks the loader's list to patch it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef int visitor(struct dl_phdr_info *, size_t, void *);

static const char *_Atomic wanted;
static sem_t walked;

int dl_iterate_phdr(visitor *visit, void *argument) {
    static _Thread_local bool has_loaded;
    int (*real)(visitor *, void *) = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    int stopped_early = real(visit, argument);
    if (has_loaded)
        sem_post(&walked);
    /* The question ends at the first object, whereas the walk visits them all. */
    const char *path = stopped_early ? atomic_exchange(&wanted, NULL) : NULL;
    has_loaded = path && dlopen(path, RTLD_NOW);
    return stopped_early;
}

void load_in_the_middle_of_a_round(const char *path) {
    sem_init(&walked, 0, 0);
    wanted = path;
    sem_wait(&walked);
}
