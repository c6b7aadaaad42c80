# adopt().

# The latest ctypes or cffi function that lay in a library, which saves looking it up. It needs the GIL.
cdef object latest_function = None
cdef uintptr_t latest_address = 0


# For the stable ABI of 3.9, Cython packs a call's arguments into a tuple and unpacks them, which takes longer than the
# adoption. METH_FASTCALL joined that ABI in 3.10, and has not changed since 3.7. So adopt() reads its own.
cdef extern from "Python.h":
    """#define CUKEEP_FASTCALL_WITH_KEYWORDS 0x82"""
    int CUKEEP_FASTCALL_WITH_KEYWORDS
    ctypedef void *PyCFunction
    ctypedef struct PyMethodDef:
        const char *ml_name
        PyCFunction ml_meth
        int ml_flags
        const char *ml_doc

    PyObject *PyTuple_GetItem(PyObject *items, Py_ssize_t index)
    Py_ssize_t PyTuple_Size(PyObject *items)
    object PyCFunction_NewEx(PyMethodDef *definition, PyObject *self, object module)


cdef enum:
    NATIVE, DESTRUCTOR, PARENTS, RUNTIME, RELEASE, PARAMETER_COUNT

cdef tuple PARAMETERS = ("native", "destructor", "parents", "runtime", "release")
cdef tuple POLICIES = ("background", "inline", "this_thread", "explicit")
cdef uint32_t[4] POLICY_FLAGS = [0, CUKEEP_RELEASE_INLINE, CUKEEP_RELEASE_THIS_THREAD, CUKEEP_RELEASE_EXPLICIT]


# The tuples' items, which the stable ABI can read only through a call.
cdef PyObject *PARAMETER_WORDS[PARAMETER_COUNT]
cdef PyObject *POLICY_WORDS[4]


cdef void unpack(tuple words, PyObject **items) noexcept:
    for index in range(len(words)):
        items[index] = PyTuple_GetItem(<PyObject *>words, index)


unpack(PARAMETERS, PARAMETER_WORDS)
unpack(POLICIES, POLICY_WORDS)


cdef inline Py_ssize_t index_of(PyObject *word, PyObject **words, Py_ssize_t count) except -2:
    """Or -1. A word from a program's source is interned, as ours are."""
    cdef Py_ssize_t index
    for index in range(count):
        if words[index] == word:
            return index
    for index in range(count):
        if isinstance(<object>word, str) and <object>words[index] == <object>word:
            return index
    return -1


cdef uint32_t flags_of(PyObject *release) except? 0:
    cdef Py_ssize_t index = index_of(release, POLICY_WORDS, 4)
    if index < 0:
        raise InvalidArgumentError(f"release is one of {', '.join(map(repr, POLICIES))}, not {<object>release!r}")
    return POLICY_FLAGS[index]


cdef object adopt_fast(PyObject *unused, PyObject **given, Py_ssize_t count, PyObject *names):
    cdef PyObject *arguments[PARAMETER_COUNT]
    cdef PyObject *name
    cdef Py_ssize_t index, place
    if count > 2:
        raise TypeError(f"adopt() takes 2 positional arguments, not {count}")
    for index in range(PARAMETER_COUNT):
        arguments[index] = given[index] if index < count else NULL
    for index in range(0 if names == NULL else PyTuple_Size(names)):
        name = PyTuple_GetItem(names, index)
        place = index_of(name, PARAMETER_WORDS, PARAMETER_COUNT)
        if place < 0 or arguments[place] != NULL:
            raise TypeError(f"adopt() got an unexpected or repeated keyword argument {<object>name!r}")
        arguments[place] = given[count + index]
    if arguments[NATIVE] == NULL or arguments[DESTRUCTOR] == NULL:
        raise TypeError("adopt() needs the arguments 'native' and 'destructor'")

    cdef uint32_t flags = 0 if arguments[RELEASE] == NULL else flags_of(arguments[RELEASE])
    return adopt_as(NULL, arguments[NATIVE], arguments[DESTRUCTOR], arguments[PARENTS], arguments[RUNTIME], flags)


cdef PyMethodDef adopt_definition = PyMethodDef(
    "adopt",
    <PyCFunction><void *>adopt_fast,
    CUKEEP_FASTCALL_WITH_KEYWORDS,
    "adopt(native, destructor, *, parents=(), runtime=None, release='background')\n--\n\n"
    "Takes ownership of a pointer, unless it raises, and returns a Handle that keeps `parents` alive.\n\n"
    "`destructor` is a ctypes or cffi function, an address, a Destructor, a Python callable, which is given the\n"
    "pointer as an integer, or None to borrow. `release` says where it runs when the handle is dropped: 'background',\n"
    "later and on any thread; 'inline', at once; 'this_thread', only on the adopting thread; 'explicit', never, but\n"
    "on close().",
)
globals()["adopt"] = PyCFunction_NewEx(&adopt_definition, NULL, __name__)


cdef inline Handle adopt_as(
    PyObject *kind, PyObject *pointer, PyObject *destructor, PyObject *parents, PyObject *runtime, uint32_t flags
):
    """`kind` is a subclass of Handle. It and the optional arguments may be NULL, which needs no reference count."""
    cdef uintptr_t native = native_of(<object>pointer, "native")
    cdef PyObject *pointer_type = NULL if type(<object>pointer) is int else pointer_type_of(<object>pointer)
    cdef uint64_t scope = 0 if runtime == NULL else scope_of(<object>runtime)
    cdef Handle handle
    if parents == NULL and type(<object>destructor) is not Destructor:
        handle = take(kind, native, <object>destructor, scope, flags)
    else:
        found = parents_of(() if parents == NULL else <object>parents, <object>destructor)
        handle = take_child(kind, native, <object>destructor, scope, flags, found)
    handle.pointer_type = pointer_type
    return handle


cdef uint64_t scope_of(runtime) except? 0:
    if runtime is not None and not isinstance(runtime, Runtime):
        raise TypeError(f"runtime is a cukeep.Runtime or None, not {type(runtime).__name__}")
    return 0 if runtime is None else open_argument(runtime, "runtime")


cdef list parents_of(parents, destructor):
    try:
        iterator = iter(parents)
    except TypeError:
        raise TypeError(f"parents is a list of cukeep's objects, not {type(parents).__name__}") from None
    cdef list found = list(iterator)
    for parent in found:
        if not isinstance(parent, Object):
            raise TypeError(f"parents: a parent is a cukeep.Object, not {type(parent).__name__}")
        open_argument(parent, "parents")
    if type(destructor) is Destructor and (parent := (<Destructor>destructor).parent) is not None:
        open_argument(parent, "the destructor's second argument")
        found.append(parent)
    return found


cdef Handle take_child(PyObject *kind, uintptr_t native, destructor, uint64_t scope, uint32_t flags, list parents):
    cdef Guard guard
    cdef Handle handle
    cdef cukeep_status status
    cdef list guards = []
    cdef bint has_abandoned_parent = False
    # The parents are held first, so that only a shutdown can make an edge fail.
    for parent in parents:
        guard = Guard.__new__(Guard)
        status = guard.protect(parent)
        check_unless_ending(status)
        if status == CUKEEP_OK:
            guards.append(guard)
        else:
            has_abandoned_parent = True
    handle = stand_in(kind, native, scope) if has_abandoned_parent else take(kind, native, destructor, scope, flags)
    for guard in guards:
        link(handle, guard.id)
        guard.owner.is_shared = True
        if has_accounts:
            count_dependant(handle, guard.id)
    return handle


cdef int link(Handle handle, uint64_t parent) except -1:
    """Gives a new handle a parent. A shutdown may take either just now, and this raises only with the pointer back."""
    cdef cukeep_status status = cukeep_depend(handle._id, parent)
    cdef void *native = NULL
    if status == CUKEEP_OK:
        return 0
    error = last_error(status)
    # Only a snapshot or a shutdown's search can be holding it, for a moment.
    while (status := handle.give_back(&native)) == CUKEEP_ERROR_BUSY:
        pass
    if status == CUKEEP_OK:
        raise error
    # The shutdown has the handle, and releases or abandons it as it would have a moment later.
    return 0


cdef inline Handle take(PyObject *kind, uintptr_t native, destructor, uint64_t scope, uint32_t flags):
    if destructor is None or destructor is latest_function:
        return take_native(kind, native, 0 if destructor is None else latest_address, NULL, scope, flags)
    return classify_and_take(kind, native, destructor, scope, flags)


cdef Handle classify_and_take(PyObject *kind, uintptr_t native, destructor, uint64_t scope, uint32_t flags):
    global latest_function, latest_address
    cdef uintptr_t address = 0
    if type(destructor) is Destructor and (<Destructor>destructor).call.function != 0:
        return take_native(kind, native, <uintptr_t>make_call, &(<Destructor>destructor).call, scope, flags)
    if not callable(destructor):
        if not read_address(destructor, "destructor", &address):
            raise TypeError(
                f"destructor is a function, an address, a Destructor or None, not {type(destructor).__name__}"
            )
        return take_native(kind, native, address, NULL, scope, flags)
    cdef FunctionKind function_kind = classify(destructor, &address)
    if function_kind == LIBRARY_FUNCTION:
        if HAS_GIL:
            # In this order: letting go of the old function can run code that adopts.
            latest_address, latest_function = address, destructor
        return take_native(kind, native, address, NULL, scope, flags)
    if function_kind == ENTERS_PYTHON:
        destructor = Callback(destructor, address)
    try:
        return take_python(kind, native, destructor, scope, flags)
    except RuntimeDownError:
        if not interpreter_has_ended:
            raise
    return stand_in(kind, native, scope)


cdef Handle new_handle(kind):
    made = kind.__new__(kind)
    if not isinstance(made, Handle) or (<Handle>made)._id != 0:
        raise TypeError(f"{kind.__name__}.__new__ must return a new Handle")
    return made


cdef Handle take_native(
    PyObject *kind, uintptr_t native, uintptr_t destructor, NativeCall *call, uint64_t scope, uint32_t flags
):
    """With a `call`, the destructor is make_call."""
    cdef Handle handle = Handle.__new__(Handle) if kind == NULL else new_handle(<object>kind)
    cdef cukeep_runtime runtime = cukeep_runtime(scope)
    # Any destructor may call back into Python, which a helper must not do once the interpreter is ending.
    cdef cukeep_runtime python = cukeep_runtime(interpreter() if flags == 0 and destructor != 0 else 0)
    cdef cukeep_handle out = cukeep_handle(0)
    cdef cukeep_status status
    if call != NULL:
        handle.call = <NativeCall *>zeroed(1, sizeof(NativeCall))
        handle.call[0] = call[0]
    cdef PyThreadState *saved = PyEval_SaveThread() if adoption_may_wait() else NULL
    if call == NULL:
        status = cukeep_handle_adopt(runtime, <void *>native, <cukeep_destructor>destructor, flags, &out)
    else:
        status = cukeep_handle_adopt_with(runtime, <void *>native, make_call, handle.call, flags, &out)
    if status == CUKEEP_OK and python.id != 0:
        # It fails only after a shutdown of the handle's runtime, which changes nothing about who owns the pointer.
        cukeep_handle_set_interpreter(out, python)
    take_gil_back(saved)
    if status != CUKEEP_OK:
        free(handle.call)
        raise last_error(status)
    handle._id = out.id
    finish_adoption(handle, native, flags)
    return handle


cdef inline Policy policy_of(uint32_t flags) noexcept:
    return QUEUES if flags == 0 or flags == CUKEEP_RELEASE_EXPLICIT else MAY_RELEASE


cdef inline int finish_adoption(Handle handle, uintptr_t native, uint32_t flags) except -1:
    handle.address, handle.policy = native, policy_of(flags)
    if flags == CUKEEP_RELEASE_EXPLICIT:
        count_explicit(handle)
    return note_origin(handle._id)


cdef void leave_alone(void *native) noexcept nogil:
    pass


cdef Handle stand_in(PyObject *kind, uintptr_t native, uint64_t scope):
    """For a pointer that the ending interpreter cannot release: a handle that works, and ends by being abandoned."""
    cdef Handle handle = take_native(kind, native, <uintptr_t>leave_alone, NULL, scope, CUKEEP_RELEASE_EXPLICIT)
    handle.policy = ABANDONS
    return handle
