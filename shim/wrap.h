/* What the wrappers of a statically linked runtime ask of libcukeep_shim.so, so that a process has one shim.
 *
 * The wrappers are linked into programs, so these two functions and the roles' numbers never change. */
#ifndef CUKEEP_SHIM_WRAP_H
#define CUKEEP_SHIM_WRAP_H

#include "call.h"

#pragma GCC visibility push(default)

/* Whether to call the real function and then cukeep_shim_leave. If not, the wrapper returns `*status`. */
bool cukeep_shim_enter(enum shim_role role, int forked_error, int exiting_error, int *status);

/* Returns `status`, which is the real function's. Each wrapper has a `has_succeeded` of its own, because each copy of
 * the runtime registers its own teardown. */
int cukeep_shim_leave(atomic_bool *has_succeeded, int status);

#pragma GCC visibility pop

#endif
