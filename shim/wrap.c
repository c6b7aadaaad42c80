#include "wrap.h"

#include "gate.h"

bool cukeep_shim_enter(enum shim_role role, int forked_error, int exiting_error, int *status) {
    if (!shim_has_inherited_cuda && cukeep_runtime_enter(SHIM_PROCESS) == CUKEEP_OK) return true;
    *status = shim_skip(role, shim_has_inherited_cuda ? forked_error : exiting_error).status;
    return false;
}

int cukeep_shim_leave(atomic_bool *has_succeeded, int status) {
    if (status == 0 && !*has_succeeded) {
        shim_note_use_of_cuda();
        *has_succeeded = true;
    }
    cukeep_runtime_leave(SHIM_PROCESS);
    return status;
}
