/* The loaded ELF modules, read from their own tables.
 *
 * dlsym will not do: it needs a handle, and opening a module to get one can run its constructors out of turn. */
#ifndef CUKEEP_SHIM_MODULES_H
#define CUKEEP_SHIM_MODULES_H

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Its pointers are valid for as long as the module stays loaded, as it does during a visit. */
struct shim_module {
    /* "" for the main program. */
    const char *path;
    uintptr_t base, start, end;
    const ElfW(Dyn) *dynamic;
};

/* Visits modules in the order of loading until `visit` returns false. It must not call the loader. */
void shim_visit_modules(bool (*visit)(const struct shim_module *module, void *context), void *context);

/* A number that changes whenever a module is unloaded. */
uint64_t shim_unload_count(void);

/* The address of the module's own function that a reference to name@version would bind to, or 0. */
uintptr_t shim_module_function(const struct shim_module *module, const char *name, const char *version);

/* Whether `module` was linked directly against `library`. */
bool shim_module_needs(const struct shim_module *module, const struct shim_module *library);

#endif
