/* A program that embeds a shared libpython: host LIBPYTHON PYTHON ARGUMENTS...
 * If it was linked against that library, dlopen merely finds it. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return fprintf(stderr, "%s\n", dlerror());
    int (*python_main)(int, char **) = (int (*)(int, char **))dlsym(library, "Py_BytesMain");
    return python_main(argc - 2, argv + 2);
}
