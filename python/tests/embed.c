/* embed LIBPYTHON CODE: runs the code, and finalizes the interpreter from an exit handler that is older than the
 * driver's, and so runs after its teardown. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments)
{
    void *python = count == 3 ? dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!python) {
        fprintf(stderr, "usage: embed LIBPYTHON CODE (%s)\n", dlerror());
        return 2;
    }
    atexit((void (*)(void))dlsym(python, "Py_Finalize"));
    ((void (*)(void))dlsym(python, "Py_Initialize"))();
    return ((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(arguments[2]) != 0;
}
