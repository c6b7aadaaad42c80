/* An extension module. Its library is a fake cuBLAS whose destroy returns a number that tells the copies apart. */
#include <stdio.h>
#include <stdlib.h>

int cublasCreate_v2(void **handle);
int cublasDestroy_v2(void *handle);

/* With optimization this is a jump, which leaves no trace of the module on the stack. */
int destroy(void) { return cublasDestroy_v2(NULL); }

int create_and_destroy(void) {
    void *handle;
    return cublasCreate_v2(&handle) ? -1 : cublasDestroy_v2(handle);
}

__attribute__((constructor)) static void on_load(void) {
    if (getenv("AT_LOAD")) printf("%d ", create_and_destroy());
}

static void report(void) { printf("%d ", destroy()); }

__attribute__((destructor)) static void on_unload(void) {
    if (getenv("AT_UNLOAD")) report();
}

/* This runs where a C++ static's destructor does. */
int destroy_at_exit(void) { return atexit(report); }
