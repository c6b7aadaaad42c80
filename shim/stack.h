/* Tells a destructor that the C library runs from the work of a live program.
 *
 * Whatever runs inside exit, dlclose or a thread's thread_local destructors counts as such a destructor. One that was
 * given to pthread_key_create does not. */
#ifndef CUKEEP_SHIM_STACK_H
#define CUKEEP_SHIM_STACK_H

#include <stdbool.h>

void shim_find_destructor_frames(void);

/* Whether this thread is inside exit, its own thread-local destructors, or the unloading of a library. */
bool shim_is_in_destructor(void);

#endif
