cdef int shut_down(uint64_t id, bint release) except -1:
    cdef cukeep_status status
    cdef Caller outer = begin_wait()
    with nogil:
        status = cukeep_runtime_shutdown(
            cukeep_runtime(id), CUKEEP_SHUTDOWN_RELEASE if release else CUKEEP_SHUTDOWN_ABANDON
        )
    return end_call(outer, status)


cdef class Runtime(Object):
    """Foreign code that can go away, such as a plugin or MPI. Closing the object does not shut the runtime down.

    It goes down with `outer`. Inside a device's runtime, its destructors run with that context current.
    """

    def __init__(self, name, *, Runtime outer=None):
        cdef cukeep_runtime out = cukeep_runtime(0)
        text = text_of(name, "name")
        cdef const char *characters = text
        cdef cukeep_runtime around = cukeep_runtime(0 if outer is None else open_argument(outer, "outer"))
        cdef cukeep_status status
        if outer is None:
            status = cukeep_runtime_create(characters, 0, &out)
        else:
            with nogil:
                status = cukeep_runtime_create_in(around, characters, 0, &out)
        self.own(status, out.id)

    def shutdown(self, *, bint release=False):
        """Abandons the runtime's objects and all that depend on them, or releases them now, children first."""
        shut_down(self.open_id(), release)


cdef class Hold(Object):
    """While one is open, every release in the process queues."""

    def __init__(self):
        cdef cukeep_hold out = cukeep_hold(0)
        cdef cukeep_status status
        cdef Caller outer = begin_wait()
        with nogil:
            status = cukeep_hold_create(&out)
        end_call(outer, status, self, out.id)
