/* Loads and calls modules as its arguments say: "local PATH", "global PATH", "close PATH", or "FUNCTION PATH", which
 * prints the function's result. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    for (int index = 1; index + 1 < argc; index += 2) {
        const char *verb = argv[index];
        const int flags = !strcmp(verb, "local") ? RTLD_LOCAL : !strcmp(verb, "global") ? RTLD_GLOBAL : RTLD_NOLOAD;
        void *module = dlopen(argv[index + 1], RTLD_NOW | flags);
        if (!module) return fprintf(stderr, "%s: %s\n", argv[index + 1], dlerror());
        if (flags != RTLD_NOLOAD) continue;
        dlclose(module);
        if (!strcmp(verb, "close")) {
            dlclose(module);
        } else {
            printf("%d ", ((int (*)(void))(uintptr_t)dlsym(module, verb))());
        }
    }
    return 0;
}
