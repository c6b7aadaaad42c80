// dlopen over LoadLibrary. A soname that the tests use stands for the DLL of the same library.
#ifndef CUKEEP_TESTS_DLFCN_H
#define CUKEEP_TESTS_DLFCN_H

enum { RTLD_LOCAL = 0, RTLD_LAZY = 1, RTLD_NOW = 2, RTLD_NOLOAD = 4 };

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
int dlclose(void *library);
const char *dlerror();

#endif
