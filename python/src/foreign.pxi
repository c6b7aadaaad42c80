# The pointers and functions of ctypes and cffi. Neither is imported: who has such an object has done so.

cdef extern from "Python.h":
    bint PyType_IsSubtype(PyTypeObject *kind, PyTypeObject *base)
    size_t size_or_minus_one "PyLong_AsSize_t"(object)
    void PyErr_Clear()
    bint PyCFunction_Check(object)
    object PyWeakref_NewRef(object target, object callback)

cdef extern from "<dlfcn.h>" nogil:
    ctypedef struct Dl_info:
        const char *dli_fname

    int dladdr(const void *address, Dl_info *found)


@cython.internal
@cython.final
cdef class Ctypes:
    """What is used of the module, which is emptied while finalizers can still adopt."""

    cdef tuple pointers, integers
    cdef object typed_pointer, addressof, needs_gil, untyped_parameter

    def __init__(self, module):
        self.pointers = (module._Pointer, module.c_void_p, module._CFuncPtr, module.c_char_p, module.c_wchar_p)
        self.integers = (module.c_uint64, module.c_int64, module.c_uint32, module.c_int32)
        self.typed_pointer, self.addressof = module._Pointer, module.addressof
        self.needs_gil = module._FUNCFLAG_PYTHONAPI
        # An entry of argtypes that does not take a c_void_p, such as c_uint64, goes on to ask for the integer.
        self.untyped_parameter = type("c_void_p", (module.c_void_p,), {"_as_parameter_": module.c_void_p.value})


@cython.internal
@cython.final
cdef class Cffi:
    cdef object data, cast, type_of, uintptr, library, ffi

    def __init__(self, module):
        self.data, self.cast, self.type_of = module._CDataBase, module.cast, module.typeof
        self.uintptr, self.library, self.ffi = module.new_primitive_type("uintptr_t"), module.Lib, module.FFI


cdef Ctypes ctypes = None
cdef Cffi cffi = None


cdef int look_for_foreign_modules() except -1:
    global ctypes, cffi
    cdef Ctypes new_ctypes = None
    cdef Cffi new_cffi = None
    if not Py_IsInitialized():
        return 0
    # Another thread may be half way through the import.
    if ctypes is None and hasattr(module := sys.modules.get("ctypes"), "c_uint64"):
        new_ctypes = Ctypes(module)
    if cffi is None and hasattr(module := sys.modules.get("_cffi_backend"), "Lib"):
        new_cffi = Cffi(module)
    if new_ctypes is not None or new_cffi is not None:
        with cython.critical_section(globals_lock):
            before_publishing()
            if ctypes is None:
                ctypes = new_ctypes
            if cffi is None:
                cffi = new_cffi
    return 0


cdef inline bint is_a(value, kind) noexcept:
    """isinstance, without a call to ctypes' metaclasses."""
    return PyType_IsSubtype(Py_TYPE(value), <PyTypeObject *>kind)


cdef inline bint is_one_of(value, tuple kinds) except -1:
    for kind in kinds:
        if is_a(value, kind):
            return True
    return False


cdef bint read_foreign(value, uintptr_t *address) except -1:
    """Whether it is a pointer or function of a module that has been found."""
    if cffi is not None and is_a(value, cffi.data) and cffi.type_of(value).kind in ("pointer", "function"):
        address[0] = PyLong_AsSize_t(int(cffi.cast(cffi.uintptr, value)))
        return True
    if ctypes is not None and is_one_of(value, ctypes.pointers):
        address[0] = (<uintptr_t *>PyLong_AsSize_t(ctypes.addressof(value)))[0]
        return True
    return False


cdef bint read_address(value, str name, uintptr_t *address) except -1:
    """Whether the argument `name` is an integer, or a pointer or function of ctypes or cffi."""
    if type(value) is not int:
        if read_foreign(value, address):
            return True
        look_for_foreign_modules()
        if read_foreign(value, address):
            return True
    try:
        address[0] = integer_of(value)
    except TypeError:
        return False
    except OverflowError:
        raise OverflowError(f"{name} is from 0 to 2**64 - 1, not {value}") from None
    return True


cdef uintptr_t address_of(value, str name) except? 0:
    cdef uintptr_t address = 0
    if not read_address(value, name, &address):
        raise TypeError(f"{name} is an integer or a ctypes or cffi pointer, not {type(value).__name__}")
    return address


cdef inline uintptr_t native_of(value, str name) except? 0:
    """An address, or an integer of ctypes or cffi, which is how a binding has a texture or a cuFFT plan."""
    cdef uintptr_t native = size_or_minus_one(value) if type(value) is int else <uintptr_t>-1
    return native if native != <uintptr_t>-1 else native_of_any(value, name)


cdef uintptr_t native_of_any(value, str name) except? 0:
    cdef uintptr_t address = 0
    PyErr_Clear()
    if read_address(value, name, &address):
        return address
    if ctypes is not None and is_one_of(value, ctypes.integers):
        value = value.value
    elif cffi is not None and is_a(value, cffi.data) and (kind := cffi.type_of(value)).kind == "primitive":
        # Only an integer type truncates.
        value = int(value) if cffi.cast(kind, 0.5) == 0 else value
    return address_of(value, name)


cdef enum FunctionKind:
    PYTHON_CALLABLE
    # A callback, or a function of a PyDLL.
    ENTERS_PYTHON
    LIBRARY_FUNCTION


@cython.internal
@cython.final
cdef class KnownFunction:
    """Remembers a library function's address for as long as its object lives. Asking the loader takes microseconds."""

    cdef uintptr_t address
    cdef object key, watcher

    def __call__(self, watcher):
        known_functions.pop(self.key, None)
        self.watcher = None


# By the id() of the function's object.
cdef dict known_functions = {}


cdef FunctionKind classify(function, uintptr_t *address) except *:
    """The kind of a callable, and its address if it is a C function."""
    cdef Dl_info library
    cdef object key = <uintptr_t><PyObject *>function
    cdef KnownFunction known = known_functions.get(key)
    if known is not None:
        address[0] = known.address
        return LIBRARY_FUNCTION
    look_for_foreign_modules()
    # In cffi's API mode a function looks like a built-in one, whose __self__ is the library.
    pointer = function
    if cffi is not None and PyCFunction_Check(function) and type(function.__self__) is cffi.library:
        pointer = cffi.ffi().addressof(function.__self__, function.__name__)
    if not read_foreign(pointer, address):
        return PYTHON_CALLABLE
    if address[0] == 0:
        raise InvalidArgumentError("the destructor is a null function pointer; pass None to borrow")
    if ctypes is not None and is_one_of(function, ctypes.pointers) and function._flags_ & ctypes.needs_gil:
        return ENTERS_PYTHON
    if not dladdr(<void *>address[0], &library):
        return ENTERS_PYTHON
    known = KnownFunction.__new__(KnownFunction)
    known.address, known.key = address[0], key
    try:
        known.watcher = PyWeakref_NewRef(function, known)
    except TypeError:
        # Its class has __slots__.
        return LIBRARY_FUNCTION
    known_functions[key] = known
    return LIBRARY_FUNCTION
