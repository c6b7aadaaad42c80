#include "routes.h"

#include "modules.h"
#include "stack.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Generated code lies in no module, and gets a route for each block of this size. */
#define BLOCK 4096

/* Puts a node at the head of an atomic list. */
#define PUSH(head, node, next) \
    for ((node)->next = (head); !atomic_compare_exchange_weak(&(head), &(node)->next, (node));) {}

struct pin {
    uintptr_t library;
    struct pin *next;
};

static _Atomic(struct pin *) pins;
static _Atomic(struct shim_route *) all_routes;

struct search {
    const struct shim_call *call;
    uintptr_t site;
    /* What the global scope has under the name. */
    uintptr_t global;
    struct shim_module caller;

    bool is_past_shim, is_past_caller;
    int candidates, best_rank;
    uintptr_t function, library;
    /* A copy, which the searcher frees. */
    char *path;
};

static bool contains(const struct shim_module *module, uintptr_t address) {
    return address >= module->start && address < module->end;
}

static bool find_caller(const struct shim_module *module, void *context) {
    struct search *search = context;
    if (!contains(module, search->site)) return true;
    search->caller = *module;
    return false;
}

/* The loader binds a module to the global scope as it then is, and otherwise to the module's own libraries. */
static int rank(const struct search *search, const struct shim_module *library, uintptr_t function) {
    enum { AHEAD_OF_SHIM = 1, UNRELATED, GLOBAL_LATER, OWN, GLOBAL_EARLIER };
    const struct shim_module *caller = search->caller.dynamic ? &search->caller : NULL;
    const bool is_global = function == search->global;
    const bool is_needed = caller && shim_module_needs(caller, library);
    /* Callers bind to that one, not to the shim. So it has forwarded this call, and would again. */
    if (is_global && !search->is_past_shim && !is_needed) return AHEAD_OF_SHIM;
    if (is_global && (!caller || !*caller->path || !search->is_past_caller)) return GLOBAL_EARLIER;
    if (is_needed || contains(library, search->site)) return OWN;
    return is_global ? GLOBAL_LATER : UNRELATED;
}

static bool consider(const struct shim_module *module, void *context) {
    struct search *search = context;
    const bool is_shim = contains(module, (uintptr_t)&pins);
    const uintptr_t function = is_shim ? 0 : shim_module_function(module, search->call->name, search->call->version);
    const int its_rank = function ? rank(search, module, function) : 0;
    if (its_rank > search->best_rank) {
        free(search->path);
        search->path = strdup(module->path);
        search->best_rank = its_rank;
        search->function = function;
        search->library = module->start;
    }
    search->candidates += function != 0;
    search->is_past_shim |= is_shim;
    search->is_past_caller |= contains(module, search->site);
    return true;
}

static struct search search_modules(const struct shim_call *call, uintptr_t site, uintptr_t global) {
    struct search search = {.call = call, .site = site, .global = global};
    search.caller = (struct shim_module){.start = site / BLOCK * BLOCK, .end = site / BLOCK * BLOCK + BLOCK};
    shim_visit_modules(find_caller, &search);
    shim_visit_modules(consider, &search);
    return search;
}

/* It never finds the shim's own exports, whose versions are hidden. */
static uintptr_t look_in_global_scope(const char *name) {
    void *program = dlopen(NULL, RTLD_LAZY);
    const uintptr_t address = (uintptr_t)dlsym(program, name);
    dlclose(program);
    return address;
}

/* Keeps the function's library loaded for good. False if that cannot be done now. */
static bool pin_library(const struct search *search) {
    for (const struct pin *pin = pins; pin; pin = pin->next) {
        if (pin->library == search->library) return true;
    }
    /* A dlclose that is under way has already chosen what to unload. */
    if (!search->path || shim_is_in_destructor() || !dlopen(search->path, RTLD_LAZY | RTLD_NOLOAD)) return false;
    struct pin *pin = malloc(sizeof *pin);
    if (pin) {
        pin->library = search->library;
        PUSH(pins, pin, next)
    }
    return true;
}

static void remember(struct shim_call *call, const struct shim_module *caller, shim_function function) {
    const uintptr_t size = caller->end - caller->start;
    struct shim_route *route = call->routes;
    while (route && (route->start != caller->start || route->size != size)) route = route->next_of_call;
    if (route) {
        route->function = function;
    } else if ((route = malloc(sizeof *route))) {
        *route = (struct shim_route){.start = caller->start, .size = size, .function = function};
        PUSH(all_routes, route, next_of_all)
        PUSH(call->routes, route, next_of_call)
    }
}

void shim_forget_routes_after_unload(void) {
    static _Atomic uint64_t unloads_seen;
    const uint64_t unloads = shim_unload_count();
    if (unloads == unloads_seen) return;
    for (struct shim_route *route = all_routes; route; route = route->next_of_all) route->function = NULL;
    unloads_seen = unloads;
}

shim_function shim_find_route(struct shim_call *call, uintptr_t site) {
    shim_forget_routes_after_unload();
    struct search search = search_modules(call, site, 0);
    /* dlsym waits for every constructor that is running, so it is asked only when there is a choice. */
    if (search.candidates > 1) {
        free(search.path);
        search = search_modules(call, site, look_in_global_scope(call->name));
    }
    const shim_function function = (shim_function)search.function;
    if (function && pin_library(&search)) remember(call, &search.caller, function);
    free(search.path);
    return function;
}
