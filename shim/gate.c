#include "gate.h"

#include "routes.h"
#include "stack.h"

#include <cukeep.h>

#include <pthread.h>

static const cukeep_runtime process = {0};

static atomic_bool has_used_cuda;
/* Written only in a new child, which has one thread. */
static bool has_inherited_cuda;

static void in_child(void) { has_inherited_cuda = has_used_cuda; }

/* Other libraries' constructors can call CUDA before this runs, so no call may depend on it. */
__attribute__((constructor)) static void on_load(void) {
    pthread_atfork(NULL, NULL, in_child);
    shim_find_destructor_frames();
}

__attribute__((cold)) static struct shim_passage skip(const struct shim_call *call, int error) {
    const bool succeeds = call->role == SHIM_RELEASE || (call->role == SHIM_AROUND && shim_is_in_destructor());
    return (struct shim_passage){NULL, succeeds ? 0 : error};
}

struct shim_passage shim_enter(struct shim_call *call, uintptr_t site) {
    if (has_inherited_cuda) return skip(call, call->forked_error);
    if (cukeep_runtime_enter(process) != CUKEEP_OK) return skip(call, call->exiting_error);
    const shim_function function = shim_route(call, site);
    if (function) return (struct shim_passage){function, 0};
    /* The caller's reference is weak, or its library was never loaded. */
    cukeep_runtime_leave(process);
    return (struct shim_passage){NULL, call->forked_error};
}

__attribute__((cold)) static void note_first_success(struct shim_call *call) {
    /* A library's release may be of a mere descriptor, but cudaFree(0) is a common way to start the runtime. */
    if (call->is_core || call->role == SHIM_START) {
        has_used_cuda = true;
        /* The call may have registered a teardown. Creating a runtime registers cukeep's exit hook ahead of it. */
        cukeep_runtime runtime;
        if (cukeep_runtime_create("shim", 0, &runtime) == CUKEEP_OK) cukeep_runtime_destroy(runtime);
    }
    call->has_succeeded = true;
}

int shim_leave(struct shim_call *call, int status) {
    /* Acquire pairs with the store above: a thread that skips the note sees has_used_cuda if it forks. */
    if (!atomic_load_explicit(&call->has_succeeded, memory_order_acquire) && status == 0) note_first_success(call);
    cukeep_runtime_leave(process);
    return status;
}
