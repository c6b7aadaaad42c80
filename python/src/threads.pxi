# What a free-threaded build needs. Lists, sets and dicts lock themselves, and any other state that threads share is
# changed in a critical section. That is nothing where there is a GIL, and like the GIL it is let go while its thread
# blocks. A C global that holds an object is set once, since a reader could not take a reference to the old one safely.

cdef extern from "threads.h" nogil:
    const bint HAS_GIL
    uintptr_t increment(uintptr_t *counter)
    void before_publishing()
    void keep_thread_state(bint *interpreter_has_ended)

# The critical section of the C globals.
cdef object globals_lock = object()
