# When adopt() gives up the GIL.
#
# An adoption waits while 256 releases are ready, and their destructors may need the GIL. But giving it up each time
# takes longer than the adoption, and beside a busy thread costs a whole switch interval. So the queue is counted now
# and then. If C fills it between two counts, an adoption keeps the GIL through its wait, which is bounded.
# Without a GIL, letting the interpreter go costs no other thread anything, so nothing is counted.

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *saved)

cdef enum:
    LONG_QUEUE = 208
    CALLS_PER_COUNT = 32

# Drops and adoptions.
cdef uint64_t calls_since_count = CALLS_PER_COUNT
cdef bint queue_is_long = False


cdef inline void note_call() noexcept:
    global calls_since_count
    if HAS_GIL:
        calls_since_count += 1


cdef inline bint adoption_may_wait() noexcept:
    global calls_since_count, queue_is_long
    cdef cukeep_counters counters
    if not HAS_GIL:
        return True
    note_call()
    if calls_since_count >= CALLS_PER_COUNT:
        counters.struct_size = sizeof(counters)
        queue_is_long = cukeep_get_counters(&counters) != CUKEEP_OK or counters.queued >= LONG_QUEUE
        calls_since_count = 0
    return queue_is_long


cdef inline void take_gil_back(PyThreadState *saved) noexcept:
    if saved != NULL:
        PyEval_RestoreThread(saved)
