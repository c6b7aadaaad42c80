/* What every export does before and after the real function. */
#ifndef CUKEEP_SHIM_GATE_H
#define CUKEEP_SHIM_GATE_H

#include "call.h"

struct shim_passage {
    /* The real function, to be followed by shim_leave; or NULL, and then the export returns `status`. */
    shim_function function;
    int status;
};

/* `site` is the export's return address. */
struct shim_passage shim_enter(struct shim_call *call, uintptr_t site);

/* Returns `status`, which is the real function's. */
int shim_leave(struct shim_call *call, int status);

#endif
