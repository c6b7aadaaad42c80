/* What every export does before and after the real function. */
#ifndef CUKEEP_SHIM_GATE_H
#define CUKEEP_SHIM_GATE_H

#include "routes.h"

#include <cukeep.h>

#define SHIM_PROCESS ((cukeep_runtime){0})

struct shim_passage {
    /* The real function, to be followed by shim_leave; or NULL, and then the export returns `status`. */
    shim_function function;
    int status;
};

/* Written only in a new child, which has one thread. */
extern bool shim_has_inherited_cuda __attribute__((visibility("hidden")));

/* What a call gives that may not be made: `error`, or success if its role allows. */
__attribute__((cold)) struct shim_passage shim_skip(enum shim_role role, int error);

__attribute__((cold)) void shim_note_use_of_cuda(void);
__attribute__((cold)) void shim_note_first_success(struct shim_call *call);

/* `site` is the export's return address. */
SHIM_INLINE struct shim_passage shim_enter(struct shim_call *call, uintptr_t site) {
    if (shim_has_inherited_cuda) return shim_skip(call->role, call->forked_error);
    if (cukeep_runtime_enter(SHIM_PROCESS) != CUKEEP_OK) return shim_skip(call->role, call->exiting_error);
    const shim_function function = shim_route(call, site);
    if (function) return (struct shim_passage){function, 0};
    /* The caller's reference is weak, or its library was never loaded. */
    cukeep_runtime_leave(SHIM_PROCESS);
    return (struct shim_passage){NULL, call->forked_error};
}

/* Returns `status`, which is the real function's. */
SHIM_INLINE int shim_note(struct shim_call *call, int status) {
    /* Acquire pairs with the note's store: a thread that skips the note sees the use of CUDA if it forks. */
    const bool has_succeeded = atomic_load_explicit(&call->has_succeeded, memory_order_acquire);
    if (!has_succeeded && status == 0) shim_note_first_success(call);
    return status;
}

/* A passage's cleanup, so that it also runs when the real function throws. */
SHIM_INLINE void shim_leave(const struct shim_passage *passage) {
    if (passage->function) cukeep_runtime_leave(SHIM_PROCESS);
}

#endif
