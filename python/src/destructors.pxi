# Destructors that enter Python.
#
# Such a destructor often refers back to its handle, as a method of the handle's owner does. So while the handle lives,
# it alone holds the function, through a Tether that the collector can see, and the entry in `kept` only borrows it.

# A function of a PyDLL may leave an exception.
ctypedef void (*RaisingDestructor)(void *native) except *


@cython.internal
cdef class Callback:
    """A C function that enters Python, with the ctypes or cffi object that its code lasts no longer than."""

    cdef object owner
    cdef RaisingDestructor function

    def __init__(self, owner, uintptr_t address):
        self.owner = owner
        self.function = <RaisingDestructor>address

    def __call__(self, uintptr_t native):
        self.function(<void *>native)


@cython.internal
@cython.final
cdef class PythonDestructor:
    """An entry of `kept`. Whoever removes it, and the handle or the tether when it dies, calls untie first."""

    # Borrowed, and NULL once untied. Either may have no references left, so neither may be given one.
    cdef PyObject *handle
    cdef PyObject *tether
    # None until untied.
    cdef object function
    # The first id, if closing the object raises what its destructor does; else 0.
    cdef uint64_t raises_for

    cdef uint64_t untie(self, bint take_id=False) noexcept:
        """Takes the function over. In a cycle that is being collected, this revives what the function needs."""
        cdef uint64_t id = 0
        with cython.critical_section(self):
            if self.tether != NULL:
                self.function = (<TetherBase>self.tether).function
                (<TetherBase>self.tether).function = None
                if take_id:
                    id = (<Object>self.handle)._id
                    (<Object>self.handle)._id = 0
                self.handle = self.tether = NULL
        return id


@cython.internal
cdef class TetherBase:
    cdef PythonDestructor entry
    cdef object function
    cdef Policy policy
    # A weak reference to the handle, if the tether lies in its __dict__, which the program may clear.
    cdef object watcher


def _finalize(TetherBase self not None):
    if self.entry is not None:
        drop_id(self.entry.untie(self.watcher is None or self.watcher() is None), self.policy)


# __dealloc__ comes after the collector has broken a cycle, and in the stable ABI only an ordinary class has __del__.
cdef object Tether = type("Tether", (TetherBase,), {"__slots__": (), "__module__": __name__, "__del__": _finalize})


@cython.internal
cdef class TetheredHandleBase(Handle):
    cdef object tether

    def clone(self):
        return self.clone_as(Handle)


cdef object TetheredHandle = type("Handle", (TetheredHandleBase,), {"__slots__": (), "__module__": __name__})


cdef int tie_function(Handle handle, PythonDestructor entry, function, uint32_t flags) except -1:
    if not isinstance(handle, TetheredHandleBase) and not hasattr(handle, "__dict__"):
        entry.function = function
        return 0
    cdef TetherBase tether = Tether.__new__(Tether)
    if isinstance(handle, TetheredHandleBase):
        (<TetheredHandleBase>handle).tether = tether
    else:
        # The collector clears a reference that has a callback, here one that does nothing, before any finalizer runs.
        tether.watcher = PyWeakref_NewRef(handle, id)
        handle.__dict__["_cukeep_tether"] = tether
    tether.entry, tether.function, tether.policy = entry, function, policy_of(flags)
    entry.handle, entry.tether = <PyObject *>handle, <PyObject *>tether
    return 0


cdef void untie_handle(uintptr_t token, PyObject *handle) noexcept:
    """For a handle that is being deallocated, whose tether may live on."""
    cdef PythonDestructor entry = kept.get(token)
    if entry is not None and entry.handle == handle:
        entry.untie()


cdef Handle take_python(PyObject *kind, uintptr_t native, function, uint64_t scope, uint32_t flags):
    if interpreter_has_ended:
        return stand_in(kind, native, scope)
    cdef Handle handle = new_handle(TetheredHandle if kind == NULL else <object>kind)
    cdef PythonDestructor entry = PythonDestructor.__new__(PythonDestructor)
    cdef cukeep_handle out = cukeep_handle(0)
    cdef uint64_t python = interpreter_as_parent() if scope != 0 else interpreter()
    cdef cukeep_runtime runtime = cukeep_runtime(scope or python)
    cdef cukeep_status status
    tie_function(handle, entry, function, flags)
    handle.token = keep(entry)
    cdef PyThreadState *saved = PyEval_SaveThread() if adoption_may_wait() else NULL
    status = cukeep_handle_adopt_with(runtime, <void *>native, on_release, <void *>handle.token, flags, &out)
    take_gil_back(saved)
    check_kept(status, handle.token)
    handle._id = out.id
    entry.raises_for = out.id if flags != 0 else 0
    if scope != 0:
        link(handle, python)
    finish_adoption(handle, native, flags)
    return handle


cdef int32_t on_release(void *native, void *token) noexcept nogil:
    return run_destructor(native, token) if Py_IsInitialized() else 0


cdef int32_t run_destructor(void *native, void *token) noexcept with gil:
    keep_thread_state(&interpreter_has_ended)
    cdef Suspended suspended = enter_python()
    cdef int32_t result = call_destructor(<uintptr_t>native, <uintptr_t>token, &suspended.caller)
    leave_python(suspended)
    return result


cdef object take_function(uintptr_t token):
    """Removes an entry, and returns its function or None. A closed handle's tether may still have the entry itself."""
    cdef PythonDestructor entry = take_entry(token)
    if entry is None:
        return None
    function, entry.function = entry.function, None
    return function


cdef int32_t call_destructor(uintptr_t native, uintptr_t token, Caller *to) noexcept:
    cdef PythonDestructor entry = kept.get(token)
    function = take_function(token)
    if function is None:
        return 0
    return call(function, (native,), to, entry.raises_for != 0 and entry.raises_for == to.closing)
