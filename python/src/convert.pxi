# Statuses become exceptions, and Python's arguments become C's.

cdef dict ERRORS = _errors.BY_STATUS
cdef object Error = _errors.Error
cdef object InvalidArgumentError = _errors.InvalidArgumentError
cdef object RuntimeDownError = _errors.RuntimeDownError
cdef object StaleError = _errors.StaleError


cdef object last_error(cukeep_status status):
    # Both are read before an object is made: a collection can run code that fails on this thread too.
    cdef int32_t code = cukeep_last_vendor_code()
    cdef bytes message = cukeep_last_error()
    error = ERRORS.get(status, Error)(message.decode("utf-8", "replace"))
    error.vendor_code = code
    return error


cdef inline int check(cukeep_status status) except -1:
    if status != CUKEEP_OK:
        raise last_error(status)
    return 0


cdef inline int check_unless_ending(cukeep_status status) except -1:
    """check() for a call that has nothing left to do on an object that was abandoned with the interpreter."""
    return 0 if is_ending(status) else check(status)


cdef bytes without_nul(bytes text):
    if b"\0" in text:
        raise InvalidArgumentError(f"{text!r} has a null character")
    return text


cdef bytes text_of(text, str name):
    if not isinstance(text, str):
        raise TypeError(f"{name} is a str, not {type(text).__name__}")
    return without_nul(text.encode())


cdef int32_t ordinal_of(device) except? -2:
    """Whatever has an int() will do, as the Device of CuPy has."""
    try:
        return device
    except TypeError:
        raise TypeError(f"device is a CUDA ordinal, HOST or CURRENT, not {type(device).__name__}") from None
    except OverflowError:
        raise OverflowError(f"device is a CUDA ordinal, HOST or CURRENT, not {device}") from None


cdef bytes path_of(path):
    return without_nul(os.fsencode(path))


cdef size_t size_of(size, int32_t device) except? 0:
    """An integer, or text such as "4GiB"."""
    cdef size_t parsed = 0
    cdef const char *characters
    cdef cukeep_status status
    if not isinstance(size, str):
        try:
            return integer_of(size)
        except TypeError:
            raise TypeError(f"a size is an integer or text such as '4GiB', not {type(size).__name__}") from None
        except OverflowError:
            raise InvalidArgumentError(f"a size is from 0 to 2**64 - 1, not {size}") from None
    text = text_of(size, "a size")
    characters = text
    with nogil:
        status = cukeep_parse_size(device, characters, &parsed)
    check(status)
    return parsed


cdef extern from "Python.h":
    object PyNumber_Index(object)
    size_t PyLong_AsSize_t(object) except? -1


cdef inline size_t integer_of(number) except? 0:
    """Refuses a float, which Cython's own conversion may truncate."""
    return PyLong_AsSize_t(number if type(number) is int else PyNumber_Index(number))


ctypedef cukeep_status (*Describe)(uint64_t id, char *text, size_t capacity, size_t *length) noexcept nogil


cdef str text_from(Describe describe, uint64_t id):
    """Calls a function that writes as snprintf does. Its text may grow between two calls."""
    cdef size_t length = 0, capacity = 4096
    cdef cukeep_status status
    cdef char *characters
    while True:
        text = bytearray(capacity)
        characters = text
        with nogil:
            status = describe(id, characters, capacity, &length)
        check(status)
        if length < capacity:
            return text[:length].decode()
        capacity = 2 * length
