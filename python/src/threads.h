/* The atomics that take the GIL's place in a free-threaded build. */

#include <Python.h>
#include <stdint.h>

#ifdef Py_GIL_DISABLED
enum { HAS_GIL = 0 };
#else
enum { HAS_GIL = 1 };
#endif

/* Adds 1 and returns the sum. It orders nothing else. */
static inline uintptr_t increment(uintptr_t *counter) {
    return HAS_GIL ? ++*counter : __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
}

/* Makes an object's fields visible before a global that is set next. Readers reach them through that pointer. */
static inline void before_publishing(void) { __atomic_thread_fence(__ATOMIC_RELEASE); }
