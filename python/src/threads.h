/* What a free-threaded build needs and Cython cannot say. */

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

#ifdef Py_GIL_DISABLED
/* glibc's way to run a function at a thread's end, while Python's and Rust's thread-locals still work. */
extern int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *library);
extern void *__dso_handle;

static void end_thread_state(void *interpreter_has_ended) {
    if (__atomic_load_n((int *)interpreter_has_ended, __ATOMIC_RELAXED) || !Py_IsInitialized()) return;
    PyEval_RestoreThread(PyGILState_GetThisThreadState());
    PyGILState_Release(PyGILState_UNLOCKED);
}
#endif

/* Call it after PyGILState_Ensure. If that has made a thread state, as on a helper, the state now lasts as long as the
 * thread. Without a GIL, deleting one takes a hundred times as long as the rest of a release. */
static inline void keep_thread_state(int *interpreter_has_ended) {
#ifdef Py_GIL_DISABLED
    if (PyThreadState_Get()->gilstate_counter == 1 &&
        __cxa_thread_atexit_impl(end_thread_state, interpreter_has_ended, &__dso_handle) == 0) {
        PyGILState_Ensure();
    }
#else
    (void)interpreter_has_ended;
#endif
}
