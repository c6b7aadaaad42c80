# Destructors whose signature is not `void f(void *)`.

cdef extern from "<dlfcn.h>" nogil:
    enum:
        RTLD_LAZY
        RTLD_NOLOAD

    void *dlopen(const char *path, int flags)

# All that a release needs, and no Python. Each adoption has a copy, which the release frees.
cdef struct NativeCall:
    uintptr_t function
    uintptr_t other
    # Where the pointer goes among the arguments, and how many there are.
    uint8_t place
    uint8_t count
    bint by_address
    bint check

ctypedef int32_t (*TakesOne)(uintptr_t) noexcept nogil
ctypedef int32_t (*TakesTwo)(uintptr_t, uintptr_t) noexcept nogil


@cython.final
cdef class Destructor:
    """For adopt(): a library's function, from ctypes or cffi or as an address, and how to call it without Python.

    With `by_address` it is given the address of the pointer. `before` or `after` is a second argument: an integer, a
    pointer, or a Handle, Stream or Event, which becomes a parent. With `check`, a result other than 0 is a failure.

    A failure counts in get_counters().failed, and the first is kept for get_first_vendor_error(). One Destructor serves
    any number of handles, and its function's library stays loaded until the process ends.
    """

    cdef NativeCall call
    # The second argument, if it is cukeep's. A ctypes or cffi pointer is only read.
    cdef Object parent

    def __init__(self, function, *, bint by_address=False, before=None, after=None, bint check=False):
        if before is not None and after is not None:
            raise InvalidArgumentError("a destructor has one more argument, either before or after, not both")
        name, other = ("after", after) if before is None else ("before", before)
        self.call = NativeCall(0, 0, before is not None, 1 + (other is not None), by_address, check)
        if isinstance(other, (Handle, Stream, Event)):
            open_argument(other, name)
            self.parent = other
            self.call.other = other.native
        elif other is not None:
            self.call.other = native_of(other, name)
        self.call.function = retain_function(function)


cdef set retained_functions = set()


cdef uintptr_t retain_function(function) except 0:
    """Keeps its library loaded for good. The C library does so only for the function that it is given: make_call."""
    cdef uintptr_t address = 0
    cdef Dl_info library
    cdef bint is_found
    if not callable(function):
        address = address_of(function, "function")
    elif classify(function, &address) != LIBRARY_FUNCTION:
        raise TypeError("function is a library's own; give adopt() a Python callable or a callback directly")
    if address in retained_functions:
        return address
    with nogil:
        is_found = dladdr(<void *>address, &library)
        if is_found:
            # This fails for the program itself, which is never unloaded.
            dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
    if not is_found:
        raise InvalidArgumentError(f"function {address:#x} lies in no shared library")
    retained_functions.add(address)
    return address


cdef int32_t make_call(void *native, void *context) noexcept nogil:
    cdef NativeCall call = (<NativeCall *>context)[0]
    cdef uintptr_t[2] arguments
    cdef int32_t result
    free(context)
    arguments[call.place] = <uintptr_t>&native if call.by_address else <uintptr_t>native
    arguments[1 - call.place] = call.other
    if call.count == 1:
        result = (<TakesOne>call.function)(arguments[0])
    else:
        result = (<TakesTwo>call.function)(arguments[0], arguments[1])
    return result if call.check else 0
