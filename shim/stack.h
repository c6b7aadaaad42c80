/* Tells a destructor that the C library runs from the work of a live program. */
#ifndef CUKEEP_SHIM_STACK_H
#define CUKEEP_SHIM_STACK_H

#include <stdbool.h>

void shim_find_destructor_frames(void);

/* Whether this thread is inside exit, its own thread-local destructors, or the unloading of a library. */
bool shim_is_in_destructor(void);

#endif
