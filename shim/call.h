/* One export: a row of calls.txt under one ELF version. */
#ifndef CUKEEP_SHIM_CALL_H
#define CUKEEP_SHIM_CALL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHIM_INLINE __attribute__((always_inline)) static inline

typedef void (*shim_function)(void);

/* Relinked programs hold these numbers: see wrap.h. */
enum shim_role { SHIM_RELEASE, SHIM_PREPARE, SHIM_AROUND, SHIM_START };

struct shim_call {
    const char *name;
    /* NULL for callers that name none. */
    const char *version;
    enum shim_role role;
    bool is_core;
    int forked_error;
    int exiting_error;

    _Atomic(struct shim_route *) routes;
    atomic_bool has_succeeded;
};

#endif
