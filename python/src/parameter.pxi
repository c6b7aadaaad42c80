# Passing a Handle, a Stream or an Event to a ctypes function.

# The ctypes pointer types that have been adopted. A handle borrows its own from here, since the collector would have to
# track one that owned a reference.
cdef set pointer_types = set()


cdef PyObject *pointer_type_of(value) except? NULL:
    """The type of a POINTER(T), which is all that a function with it in its argtypes takes; else NULL."""
    if ctypes is None or not is_a(value, ctypes.typed_pointer):
        return NULL
    pointer_types.add(type(value))
    return <PyObject *>Py_TYPE(value)


@cython.internal
cdef class AsParameter:
    """The attribute that ctypes asks an argument for. Unlike a property, it lets a subclass set its own."""

    def __get__(self, instance, kind):
        return self if instance is None else parameter_for(instance)


cdef object parameter_for(Object owner):
    """ctypes keeps the result until the function returns, and the result keeps the native object."""
    if ctypes is None:
        __import__("ctypes")
        look_for_foreign_modules()
    cdef Guard guard = Guard.__new__(Guard)
    check_unless_ending(guard.protect(owner))
    cdef uintptr_t native = owner.native
    cdef PyObject *kind = (<Handle>owner).pointer_type if isinstance(owner, Handle) else NULL
    parameter = ctypes.untyped_parameter() if kind == NULL else (<object>kind)()
    (<uintptr_t *>PyLong_AsSize_t(ctypes.addressof(parameter)))[0] = native
    if hasattr(parameter, "__dict__"):
        parameter._cukeep_guard = guard
    return parameter
