# The interpreter's runtime, and the Python objects that native code refers to.
#
# Native code is given a token for an entry of `kept`, never an object's address. So the entries can be let go when the
# interpreter ends, and what they refer to, such as a module's open files, is finalized as it would be without us.

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    void PyErr_Fetch(PyObject **kind, PyObject **value, PyObject **traceback)
    void PyErr_Restore(PyObject *kind, PyObject *value, PyObject *traceback)
    void PyErr_SetObject(object kind, object error)
    void PyErr_WriteUnraisable(object source)

cdef extern from "<pthread.h>":
    int pthread_atfork(void *prepare, void *parent, void (*child)() noexcept nogil)

cdef dict kept = {}
cdef uintptr_t last_token = 0
cdef uint64_t interpreter_id = 0
cdef bint interpreter_has_ended = False


cdef uint64_t interpreter() except 0:
    """The runtime's id, which stays ours. It is made on first use, and again in a forked child."""
    global interpreter_id
    cdef cukeep_runtime runtime
    if interpreter_has_ended:
        raise ERRORS[CUKEEP_ERROR_RUNTIME_DOWN]("the interpreter is ending, so native code may no longer call Python")
    if interpreter_id == 0:
        check(cukeep_runtime_create("the Python interpreter", 0, &runtime))
        interpreter_id = runtime.id
    return interpreter_id


cdef uint64_t interpreter_as_parent() except 0:
    """Raises if the runtime is down, which an edge to it would tell only when the adoption can no longer be undone."""
    Object.from_id(interpreter())
    return interpreter()


cdef void forget_interpreter() noexcept nogil:
    global interpreter_id
    interpreter_id = 0


def _end_interpreter():
    global interpreter_has_ended
    cdef cukeep_runtime runtime = cukeep_runtime(interpreter_id)
    interpreter_has_ended = True
    with nogil:
        # Any call lets the library watch this thread for exit, if another thread did the import.
        cukeep_is_exiting()
        if runtime.id != 0:
            # BUSY changes nothing here: a callback that is still running has its own reference to its entry.
            cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON)
    # An allocator's callbacks may own memory that older atexit functions still read. As the newest module, the entries
    # go after those, and ahead of the collection that finalizes the other modules' globals.
    remains = sys.modules["cukeep._remains"] = type(sys)("cukeep._remains")
    remains.entries = kept.copy()
    kept.clear()


atexit.register(_end_interpreter)
if pthread_atfork(NULL, NULL, forget_interpreter) != 0:
    raise MemoryError()


cdef uintptr_t keep(entry) except 0:
    global last_token
    last_token += 1
    cdef uintptr_t token = last_token
    kept[token] = entry
    return token


cdef int check_kept(cukeep_status status, uintptr_t token) except -1:
    """check() for a call that was given a token, which is let go if the call failed."""
    if status != CUKEEP_OK:
        error = last_error(status)
        kept.pop(token, None)
        raise error
    return 0


cdef int need_callable(function) except -1:
    if not callable(function):
        raise TypeError(f"expected a callable, not {type(function).__name__}")
    return 0


cdef void report(error, source) noexcept:
    """Gives sys.unraisablehook an exception that has no caller to go to."""
    PyErr_SetObject(type(error), error)
    PyErr_WriteUnraisable(source)


cdef int32_t call(function, tuple arguments) noexcept:
    try:
        function(*arguments)
    except BaseException as error:
        report(error, function)
        return -1
    return 0


# A binding's finalizer can cause a release while an exception is propagating on its thread.
cdef struct InFlight:
    PyObject *kind
    PyObject *value
    PyObject *traceback


cdef InFlight set_aside() noexcept:
    cdef InFlight error
    PyErr_Fetch(&error.kind, &error.value, &error.traceback)
    return error


cdef void put_back(InFlight error) noexcept:
    PyErr_Restore(error.kind, error.value, error.traceback)


# Each entry from C asks Py_IsInitialized before it takes the GIL. That matters only if atexit never ran ours, as when
# the first import of cukeep was itself inside an atexit function.
cdef void let_go(void *token) noexcept nogil:
    if Py_IsInitialized():
        drop_entry(token)


cdef void drop_entry(void *token) noexcept with gil:
    cdef InFlight error = set_aside()
    kept.pop(<uintptr_t>token, None)
    put_back(error)


@cython.internal
cdef class Keeper(Object):
    """A handle that keeps a Python object alive, for as long as anything depends on the handle."""

    cdef uintptr_t token

    def __init__(self, entry, Object scope=None):
        """With a device's runtime as `scope`, the object is let go with that device's context current."""
        cdef cukeep_handle out = cukeep_handle(0)
        cdef uint64_t python = interpreter() if scope is None else interpreter_as_parent()
        cdef cukeep_runtime runtime = cukeep_runtime(python if scope is None else scope.open_id())
        self.token = keep(entry)
        check_kept(cukeep_handle_adopt(runtime, <void *>self.token, let_go, 0, &out), self.token)
        self._id = out.id
        if scope is not None:
            link(self, python)

    cdef int tie(self, Object child) except -1:
        """Leaves the handle to `child` alone."""
        check(cukeep_depend(child.open_id(), self._id))
        self.close()
        return 0


def interpreter_runtime():
    """The runtime of whatever enters this interpreter. An atexit function shuts it down, abandoning its objects."""
    return Runtime.from_id(interpreter())
