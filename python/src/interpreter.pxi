# The interpreter's runtime, and the Python objects that native code refers to.
#
# Native code is given a token for an entry of `kept`, never an object's address. So the entries can be let go when the
# interpreter ends, and what they refer to, such as a module's open files, is finalized as it would be without us.

cdef extern from "Python.h":
    void *PyEval_GetFrame()

cdef dict kept = {}
cdef uintptr_t last_token = 0
cdef uint64_t interpreter_id = 0
cdef bint interpreter_has_ended = not Py_IsInitialized()


cdef inline bint is_ending(cukeep_status status) noexcept nogil:
    """Whether a call failed because its object was abandoned with the interpreter."""
    return status == CUKEEP_ERROR_RUNTIME_DOWN and interpreter_has_ended


cdef inline uint64_t interpreter() except 0:
    """The runtime's id, which stays ours. It is made on first use, and again in a forked child."""
    return interpreter_id or create_interpreter()


cdef uint64_t create_interpreter() except 0:
    global interpreter_id
    cdef cukeep_runtime runtime
    check(cukeep_runtime_create("the Python interpreter", 0, &runtime))
    with cython.critical_section(globals_lock):
        if interpreter_id != 0:
            # Another thread was first.
            cukeep_destroy_later(runtime.id)
            return interpreter_id
        if interpreter_has_ended:
            # Nothing is in it yet, so this does not wait.
            cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON)
        interpreter_id = runtime.id
    return runtime.id


cdef uint64_t interpreter_as_parent() except 0:
    """Raises if the runtime is down, which an edge to it would tell only after the adoption."""
    Runtime.from_id(interpreter())
    return interpreter()


cdef void forget_interpreter() noexcept nogil:
    global interpreter_id
    interpreter_id = 0


@cython.internal
cdef class QuietExceptHook:
    """Lets a daemon thread that uses an abandoned object end silently, as it would a moment later without us."""

    cdef object previous

    def __init__(self, previous):
        self.previous = previous

    def __call__(self, details):
        if details.exc_type is not RuntimeDownError:
            self.previous(details)


cdef int end_interpreter() except -1:
    global interpreter_has_ended, has_accounts
    cdef cukeep_runtime runtime
    cdef uintptr_t last_before_end = last_token
    with cython.critical_section(globals_lock):
        if interpreter_has_ended:
            return 0
        interpreter_has_ended, has_accounts, runtime.id = True, False, interpreter_id
    # sys.modules is emptied before the last finalizers run.
    look_for_foreign_modules()
    if (threading := sys.modules.get("threading")) is not None:
        threading.excepthook = QuietExceptHook(threading.excepthook)
    with nogil:
        # Any call lets the library watch this thread for exit, if another thread did the import.
        cukeep_is_exiting()
        if runtime.id != 0:
            # BUSY changes nothing here: a callback that is still running has its own reference to its entry.
            cukeep_runtime_shutdown(runtime, CUKEEP_SHUTDOWN_ABANDON)
    # An allocator's callbacks may own memory that older atexit functions still read. As the newest module, the entries
    # go after those, and ahead of the collection that finalizes the other modules' globals.
    remains = sys.modules["cukeep._remains"] = type(sys)("cukeep._remains")
    remains.entries = [take_entry(token) for token in kept.copy() if token <= last_before_end]
    return 0


@cython.internal
cdef class AtExit:
    def __call__(self):
        end_interpreter()

    def __dealloc__(self):
        # What is registered from inside an atexit function is never called, but is let go when the last has returned.
        # With Python code running, this is rather atexit._clear(), as in a worker of multiprocessing.
        if PyEval_GetFrame() == NULL:
            end_interpreter()


atexit.register(AtExit())
if pthread_atfork(NULL, NULL, forget_interpreter) != 0:
    raise MemoryError()


cdef uintptr_t keep(entry) except 0:
    cdef uintptr_t token = increment(&last_token)
    kept[token] = entry
    return token


cdef object take_entry(token):
    """Removes an entry and returns it, or None."""
    if type(entry := kept.get(token)) is PythonDestructor:
        (<PythonDestructor>entry).untie()
    return kept.pop(token, None)


cdef int check_kept(cukeep_status status, uintptr_t token) except -1:
    """check() for a call that was given a token, which is let go if the call failed."""
    if status != CUKEEP_OK:
        error = last_error(status)
        take_entry(token)
        raise error
    return 0


cdef int need_callable(function) except -1:
    if not callable(function):
        raise TypeError(f"expected a callable, not {type(function).__name__}")
    return 0


# Each entry from C asks Py_IsInitialized before it takes the GIL, in case the program has cleared atexit's functions.
cdef void let_go(void *token) noexcept nogil:
    if Py_IsInitialized():
        drop_entry(token)


cdef void drop_entry(void *token) noexcept with gil:
    keep_thread_state(&interpreter_has_ended)
    cdef Suspended suspended = enter_python()
    kept.pop(<uintptr_t>token, None)
    leave_python(suspended)


@cython.internal
cdef class Keeper(Object):
    """A handle that keeps a Python object alive, for as long as anything depends on the handle.

    Once the interpreter is ending there is no handle, and the object is kept for ever.
    """

    cdef uintptr_t token
    # The runtime for callbacks that use the token. Without a handle it is the process.
    cdef cukeep_runtime runtime

    def __init__(self, entry, Object scope=None):
        """With a device's runtime as `scope`, the object is let go with that device's context current."""
        if interpreter_has_ended:
            self.token = keep(entry)
            return
        self.runtime.id = interpreter() if scope is None else interpreter_as_parent()
        cdef cukeep_runtime runtime = self.runtime if scope is None else cukeep_runtime(scope.open_id())
        cdef cukeep_handle out = cukeep_handle(0)
        cdef cukeep_status status
        self.token = keep(entry)
        with nogil:
            status = cukeep_handle_adopt(runtime, <void *>self.token, let_go, 0, &out)
        check_kept(status, self.token)
        # If a shutdown makes this fail, the id is leaked, so that no helper enters an interpreter that has ended.
        if scope is not None:
            check(cukeep_depend(out.id, self.runtime.id))
        self._id = out.id

    cdef int tie(self, Object child) except -1:
        """Leaves the handle to `child` alone."""
        if self._id != 0:
            check(cukeep_depend(child.open_id(), self._id))
            self.close()
        return 0


def interpreter_runtime():
    """The runtime of whatever enters this interpreter. An atexit function shuts it down, abandoning its objects.

    Other objects work until the process exits, but no helper thread starts their destructors any more, since those
    might call back into Python. An inline drop, close() and flush() still do.

    Daemon threads and older atexit functions may go on. They can still adopt, read and close a handle with a Python
    destructor, which is abandoned. An enqueued function is not called, and a new CallbackAllocator never frees. Any
    other use of an abandoned object raises RuntimeDownError, which ends a thread silently.

    A forked child gets a runtime of its own.
    """
    return Runtime.from_id(interpreter())
