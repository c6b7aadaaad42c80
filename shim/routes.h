/* Finds the function that a caller would have reached without the shim, and remembers it for the caller's module.
 *
 * The exports have NVIDIA's ELF versions, so a caller built for libcudart.so.12 reaches that one while .13 is loaded
 * too. The search covers RTLD_LOCAL libraries, and chooses among several as the loader does.
 *
 * Two copies of one version are chosen between by the return address, which has two gaps. A tail call counts as a call
 * from the module that it returns to, and goes to the first copy loaded if that module links neither. And a module
 * loaded at an unloaded one's address keeps that one's copy until the next library handle is created.
 *
 * Without CUDA, dlsym finds none of the exports. A weak reference does bind to one, and gets "not initialized". */
#ifndef CUKEEP_SHIM_ROUTES_H
#define CUKEEP_SHIM_ROUTES_H

#include "call.h"

/* Never freed, so that a reader needs no lock. */
struct shim_route {
    /* The addresses of the callers. */
    uintptr_t start, size;
    /* NULL while it is forgotten. */
    _Atomic(shim_function) function;
    struct shim_route *next_of_call, *next_of_all;
};

__attribute__((cold)) shim_function shim_find_route(struct shim_call *call, uintptr_t site);

/* Another module may have taken an unloaded one's addresses, and be linked to another copy of a library. */
__attribute__((cold)) void shim_forget_routes_after_unload(void);

/* NULL if no loaded module has the function. */
SHIM_INLINE shim_function shim_route(struct shim_call *call, uintptr_t site) {
    /* Asking the loader takes a lock, so it is left to the creation of a library's handle, which is slow anyway. */
    if (call->role == SHIM_START && !call->is_core) shim_forget_routes_after_unload();
    /* Both loads pair with the stores in `remember`. */
    struct shim_route *route = atomic_load_explicit(&call->routes, memory_order_acquire);
    for (; route; route = route->next_of_call) {
        if (site - route->start >= route->size) continue;
        const shim_function function = atomic_load_explicit(&route->function, memory_order_acquire);
        if (function) return function;
    }
    return shim_find_route(call, site);
}

#endif
