/* Prints how long it takes to load a library. This is C, so that nothing but libc is loaded beforehand. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: bench_load LIBRARY\n", stderr);
        return 2;
    }
    double start = milliseconds();
    if (!dlopen(arguments[1], RTLD_NOW)) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    printf("{\"ms\": %f}\n", milliseconds() - start);
    return 0;
}
