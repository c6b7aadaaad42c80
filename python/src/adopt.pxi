# adopt(), and destructors that enter Python.

cdef extern from "<dlfcn.h>" nogil:
    ctypedef struct Dl_info:
        pass

    int dladdr(const void *address, Dl_info *found)

# The latest ctypes or cffi function that lay in a library. Finding its address costs several times the adoption.
cdef object latest_function = None
cdef uintptr_t latest_address = 0


def adopt(native, destructor, *, parents=(), Runtime runtime=None):
    cdef uintptr_t address = address_of(native)
    cdef uint64_t scope = 0 if runtime is None else runtime.open_id()
    # An edge that failed would leave a handle that cannot be given back, so the parents are checked and held first.
    cdef list held = [Object.from_id((<Object?>parent).id) for parent in parents]
    cdef Handle handle = take(address, destructor, scope)
    for parent in held:
        link(handle, (<Object>parent)._id)
    return handle


# For the stable ABI of 3.9, Cython packs a call's arguments into a tuple and unpacks them, which takes longer than the
# adoption. METH_FASTCALL joined that ABI in 3.10, and has not changed since 3.7. So this stands in front.
cdef extern from "Python.h":
    """#define CUKEEP_FASTCALL_WITH_KEYWORDS 0x82"""
    int CUKEEP_FASTCALL_WITH_KEYWORDS
    ctypedef void *PyCFunction
    ctypedef struct PyMethodDef:
        const char *ml_name
        PyCFunction ml_meth
        int ml_flags
        const char *ml_doc

    object PyCFunction_NewEx(PyMethodDef *definition, PyObject *self, object module)


cdef object adopt_fast(PyObject *unused, PyObject **given, Py_ssize_t count, PyObject *names):
    if count == 2 and names == NULL:
        return take(address_of(<object>given[0]), <object>given[1], 0)
    keywords = {name: <object>given[count + i] for i, name in enumerate(<tuple>names)} if names != NULL else {}
    return adopt_general(*[<object>given[i] for i in range(count)], **keywords)


cdef object adopt_general = adopt
cdef PyMethodDef adopt_definition = PyMethodDef(
    "adopt",
    <PyCFunction><void *>adopt_fast,
    CUKEEP_FASTCALL_WITH_KEYWORDS,
    "adopt(native, destructor, *, parents=(), runtime=None)\n--\n\n"
    "Takes ownership of a pointer, unless it raises, and returns a Handle that keeps `parents` alive.\n\n"
    "`destructor` is a ctypes or cffi function, an address, a Python callable, which is given the pointer as an\n"
    "integer, or None to borrow. It may run on any thread.",
)
globals()["adopt"] = PyCFunction_NewEx(&adopt_definition, NULL, __name__)


cdef int link(Object handle, uint64_t parent) except -1:
    """If a shutdown takes the parent just now, the handle, which would have been taken too, is leaked."""
    cdef cukeep_status status = cukeep_depend(handle._id, parent)
    if status != CUKEEP_OK:
        handle._id = 0
    return check(status)


cdef Handle take(uintptr_t native, destructor, uint64_t scope):
    global latest_function, latest_address
    if destructor is None:
        return take_native(native, 0, scope)
    if destructor is latest_function:
        return take_native(native, latest_address, scope)
    if not callable(destructor):
        return take_native(native, address_of(destructor), scope)
    found = _foreign.function(destructor)
    if found is None:
        return take_python(native, destructor, scope)
    cdef uintptr_t address = found[0]
    cdef Dl_info library
    if address == 0:
        raise InvalidArgumentError("the destructor is a null function pointer; pass None to borrow")
    if found[1] or not dladdr(<void *>address, &library):
        return take_python(native, Callback(destructor, address), scope)
    # In this order: letting go of the old function can run code that adopts.
    latest_address, latest_function = address, destructor
    return take_native(native, address, scope)


@cython.internal
cdef class Callback:
    """A C function that enters Python, with the ctypes or cffi object that its code lasts no longer than."""

    cdef object owner
    cdef cukeep_destructor function

    def __init__(self, owner, uintptr_t address):
        self.owner = owner
        self.function = <cukeep_destructor>address

    def __call__(self, uintptr_t native):
        self.function(<void *>native)


cdef inline Handle take_native(uintptr_t native, uintptr_t destructor, uint64_t scope):
    cdef Handle handle = Handle.__new__(Handle)
    cdef cukeep_handle out = cukeep_handle(0)
    # With the GIL: it can wait only for the dynamic loader, as an import does.
    check(cukeep_handle_adopt(cukeep_runtime(scope), <void *>native, <cukeep_destructor>destructor, 0, &out))
    handle._id = out.id
    note_origin(out.id)
    return handle


@cython.internal
cdef class CallableOwner(Handle):
    """A handle whose destructor enters Python.

    The destructor often refers back to the handle, as a method of its owner does. So while the handle is open, it
    alone holds the function, where the collector can see it, and the entry in `kept` is the handle's bare address.
    """

    cdef object function
    cdef uintptr_t token

    cdef int hand_over(self) except -1:
        """Moves the function to `kept`. In a cycle that is being collected, this revives what the function needs."""
        # Making the tuple can start a collection, and so let a release in, which must find the function in one place.
        entry = (self.function,)
        if self.function is not None and self.token in kept:
            kept[self.token] = entry
        self.function = None
        return 0

    def close(self):
        self.hand_over()
        Object.close(self)

    def clone(self):
        return Handle.from_id(self.open_id())


def _finalize(CallableOwner self not None):
    self.hand_over()
    self.own(CUKEEP_OK, 0)


# __dealloc__ comes after the collector has broken a cycle, and in the stable ABI only an ordinary class has __del__.
cdef object CollectableHandle = type("Handle", (CallableOwner,), {"__slots__": (), "__del__": _finalize})


cdef Handle take_python(uintptr_t native, function, uint64_t scope):
    cdef CallableOwner handle = CollectableHandle.__new__(CollectableHandle)
    cdef cukeep_handle out = cukeep_handle(0)
    cdef uint64_t python = interpreter_as_parent() if scope != 0 else interpreter()
    cdef cukeep_runtime runtime = cukeep_runtime(scope or python)
    handle.function = function
    handle.token = keep(<uintptr_t><PyObject *>handle)
    check_kept(
        cukeep_handle_adopt_with(runtime, <void *>native, on_release, <void *>handle.token, 0, &out), handle.token
    )
    handle._id = out.id
    if scope != 0:
        link(handle, python)
    note_origin(out.id)
    return handle


cdef int32_t on_release(void *native, void *token) noexcept nogil:
    return run_destructor(native, token) if Py_IsInitialized() else 0


cdef int32_t run_destructor(void *native, void *token) noexcept with gil:
    cdef InFlight error = set_aside()
    function = take_destructor(<uintptr_t>token)
    cdef int32_t result = 0 if function is None else call(function, (<uintptr_t>native,))
    put_back(error)
    return result


cdef object take_destructor(uintptr_t token):
    entry = kept.pop(token, None)
    if type(entry) is not int:
        return None if entry is None else entry[0]
    # A shutdown releases it while its handle is open. The handle may have no references left, with its deallocation
    # put off by CPython, so it must not be given one.
    cdef PyObject *owner = <PyObject *><uintptr_t>entry
    function = (<CallableOwner>owner).function
    (<CallableOwner>owner).function = None
    return function
