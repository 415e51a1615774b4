/* Libraries that come and go: loading SCENARIO FIRST_LIBRARY SECOND_LIBRARY */
#include "modules/modules.h"
#include "sampler.h"

#include <assert.h>
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

typedef void function(long);

static char **libraries;
static atomic_bool done;

static function *load(const char *path, void **handle) {
    *handle = dlopen(path, RTLD_NOW);
    assert(*handle);
    return (function *)dlsym(*handle, "outer");
}

static void describe(uintptr_t address) {
    const struct module_info *module = modules_describe(modules_find(address));
    assert(module->start <= address && address < module->end);
    printf("%s %lu %lx %lx %zu -", module->path, module->inode, module->start - module->bias,
           module->file_offset, module->image_size);
    for (uint32_t i = 0; i < module->build_id_size; i++)
        printf("%02x", module->build_id[i]);
    printf("\n");
}

static void describe_all(void) {
    void *handle;
    describe((uintptr_t)describe);
    for (int i = 0; i < 2; i++) {
        function *outer = load(libraries[i], &handle);
        unlink(libraries[i]);
        assert(modules_find((uintptr_t)outer) == 0);
        modules_refresh();
        describe((uintptr_t)outer);
    }
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    describe((uintptr_t)vdso + 0x800);
    assert(modules_describe(modules_find((uintptr_t)vdso + 0x800))->image == (uintptr_t)vdso);
    assert(modules_find((uintptr_t)&handle) == 0 && !modules_describe(0));
}

/* A reader stalls on the first snapshot while thousands of others come and go. */
static void reload(void) {
    void *handle;
    uintptr_t outer = (uintptr_t)load(libraries[0], &handle);
    modules_refresh();
    struct snapshot *held = modules_acquire();
    uint32_t program = modules_find((uintptr_t)reload), first = modules_find(outer), id = first;
    for (int i = 0; i < 4200; i++) {
        dlclose(handle);
        uintptr_t next = (uintptr_t)load(libraries[(i + 1) % 2], &handle);
        modules_refresh();
        assert(modules_find(next) == id + 1 && modules_find((uintptr_t)reload) == program);
        assert(strcmp(modules_describe(id++)->path, libraries[i % 2]) == 0);
    }
    assert(modules_search(held, outer)->module->info.id == first);
    assert(!modules_describe(first + 1));
    modules_release(held);
}

#if defined(__x86_64__)
/* The second library takes the first one's place, and no refresh tells of it. */
static void replace(void) {
    void *handle;
    function *first = load(libraries[0], &handle);
    modules_refresh();
    dlclose(handle);
    function *second = load(libraries[1], &handle);
    printf("%s\n", first == second ? "same address" : "moved");
    sampler_step(second, 3);
}
#endif

static void *refresh(void *unused) {
    while (!done) {
        modules_refresh();
        usleep(50);
    }
    return unused;
}

static void *churn(void *library) {
    sampler_arm(0);
    while (sampler_count() < 8000) {
        void *handle;
        load(library, &handle)(200000);
        dlclose(handle);
    }
    return NULL;
}

int main(int argc, char **argv) {
    assert(argc == 4);
    libraries = argv + 2;
    sampler_init();
    if (!strcmp(argv[1], "describe"))
        describe_all();
    if (!strcmp(argv[1], "reload"))
        reload();
#if defined(__x86_64__)
    if (!strcmp(argv[1], "replace"))
        replace();
#endif
    if (!strcmp(argv[1], "churn")) {
        pthread_t threads[3];
        pthread_create(&threads[2], NULL, refresh, NULL);
        for (int i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, churn, libraries[i]);
        for (int i = 0; i < 3; i++) {
            done = i == 2;
            pthread_join(threads[i], NULL);
        }
    }
    sampler_print();
}
