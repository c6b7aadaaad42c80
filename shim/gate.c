#include "gate.h"

#include "stack.h"

#include <pthread.h>

static atomic_bool has_used_cuda;
bool shim_has_inherited_cuda;

static void in_child(void) { shim_has_inherited_cuda = has_used_cuda; }

/* Other libraries' constructors can call CUDA before this runs, so no call may depend on it. */
__attribute__((constructor)) static void on_load(void) {
    pthread_atfork(NULL, NULL, in_child);
    shim_find_destructor_frames();
}

static bool succeeds_when_skipped(enum shim_role role) {
    if (role == SHIM_RELEASE || (role == SHIM_PREPARE && shim_has_inherited_cuda)) return true;
    return role != SHIM_START && shim_is_in_destructor();
}

struct shim_passage shim_skip(enum shim_role role, int error) {
    return (struct shim_passage){NULL, succeeds_when_skipped(role) ? 0 : error};
}

void shim_note_use_of_cuda(void) {
    has_used_cuda = true;
    /* The call may have registered a teardown. Creating a runtime registers cukeep's exit hook ahead of it. */
    cukeep_runtime runtime;
    if (cukeep_runtime_create("shim", 0, &runtime) == CUKEEP_OK) cukeep_runtime_destroy(runtime);
}

void shim_note_first_success(struct shim_call *call) {
    /* A library's release may be of a mere descriptor, but cudaFree(0) is a common way to start the runtime. */
    if (call->is_core || call->role == SHIM_START) shim_note_use_of_cuda();
    call->has_succeeded = true;
}
