# The memory of Stream.copy and Stream.fill: a Buffer, an address, or an object with the buffer protocol.

cdef extern from "buffer_abi.h":
    bint PyObject_CheckBuffer(object exporter)
    int PyObject_GetBuffer(object exporter, Py_buffer *view, int flags) except -1
    bint PyBuffer_IsContiguous(Py_buffer *view, char order)
    void PyBuffer_Release(Py_buffer *view)


@cython.internal
@cython.no_gc
cdef class Range(Guard):
    """Memory that a stream is about to use."""

    cdef str name
    cdef void *address
    # None for an address.
    cdef object size
    # For the buffer protocol.
    cdef View view
    cdef Handle keeper
    cdef bint is_captured

    def __init__(self, memory, str name, bint is_written):
        cdef uintptr_t address = 0
        self.name = name
        if isinstance(memory, Buffer):
            open_argument(memory, name)
            check(self.protect(memory))
            check(cukeep_buffer_data(cukeep_buffer(self.id), &self.address))
            self.size = memory.size
        elif read_address(memory, name, &address):
            self.address = <void *>address
        elif PyObject_CheckBuffer(memory):
            self.view = View(memory, name, is_written)
            self.address, self.size = self.view.buffer.buf, self.view.buffer.len
        else:
            raise TypeError(
                f"{name} is a Buffer, an address or an object with the buffer protocol, not {type(memory).__name__}"
            )

    cdef size_t length(self, size, Stream stream) except? 0:
        if size is not None:
            return size_of(size, device_of(stream.open_id()))
        if self.size is None:
            raise TypeError(f"{self.name} is an address, which needs a size")
        return self.size

    cdef int need(self, size_t size) except -1:
        if self.size is not None and size > self.size:
            raise InvalidArgumentError(f"{size} bytes do not fit in the {self.name}, a buffer of {self.size}")
        return 0

    cdef int begin(self, Stream stream) except -1:
        """Keeps the memory until the stream has passed the work that is given to it next."""
        cdef cukeep_stream on = cukeep_stream(stream.open_id())
        cdef cukeep_status status
        if self.owner is not None:
            self.owner.use_on(stream)
        if self.view is None or interpreter_has_ended:
            return 0
        # Unlike a Keeper, it is not abandoned with the interpreter, which would be reported as a leak.
        cdef uintptr_t token = keep(ViewOwner(self.view))
        try:
            self.keeper = take_native(NULL, token, <uintptr_t>let_go, NULL, 0, 0)
        except BaseException:
            take_entry(token)
            raise
        cdef cukeep_handle handle = cukeep_handle(self.keeper._id)
        with nogil:
            status = cukeep_handle_use_on(handle, on)
        check(status)
        # The keeper now depends on the stream, which makes the opposite edge a cycle, unless a graph took it instead.
        status = cukeep_depend(on.id, handle.id)
        self.is_captured = status != CUKEEP_ERROR_INVALID_ARGUMENT
        if status == CUKEEP_OK:
            cukeep_undepend(on.id, handle.id)
        return 0

    cdef int end(self, cukeep_stream stream) except -1:
        """Call it once the stream has been given the work."""
        cdef void *native = NULL
        if self.keeper is None:
            return 0
        cukeep_stream_native(stream, &native)
        # One id of the per-thread stream stands for another stream on each thread.
        if not self.is_captured and <uintptr_t>native != PER_THREAD_STREAM:
            self.view.stream = first_id_of(stream.id)
            views_in_use.add(self.view)
        self.keeper.close()
        return 0


@cython.internal
@cython.final
@cython.no_gc
cdef class View:
    """Until it is released, its object lives, and cannot be resized or closed."""

    cdef Py_buffer buffer
    cdef bint is_released
    # The first id of the stream that uses it.
    cdef uint64_t stream

    def __init__(self, memory, str name, bint is_written):
        # Without the format, which NumPy cannot give for every type.
        PyObject_GetBuffer(memory, &self.buffer, PyBUF_STRIDES)
        if is_written and self.buffer.readonly:
            raise InvalidArgumentError(f"{name} is a read-only {type(memory).__name__}")
        if not PyBuffer_IsContiguous(&self.buffer, b"C"):
            raise InvalidArgumentError(f"{name} is not contiguous in C's order")

    def __dealloc__(self):
        self.release()

    cdef void release(self) noexcept:
        """Once the interpreter is ending, a view is let go whether or not its stream has passed, so it does nothing."""
        with cython.critical_section(self):
            if not interpreter_has_ended and not self.is_released:
                self.is_released = True
                PyBuffer_Release(&self.buffer)


@cython.internal
@cython.final
@cython.no_gc
cdef class ViewOwner:
    cdef View view

    def __init__(self, View view):
        self.view = view

    def __dealloc__(self):
        let_views_go([self.view])


# A helper lets a view's owner go some milliseconds after the stream has passed, but a program that has waited for the
# stream may resize the object at once. So a wait releases those of these that were its stream's when it began.
cdef set views_in_use = set()


cdef list views_on(cukeep_stream stream):
    cdef uint64_t first_id = first_id_of(stream.id) if views_in_use else 0
    return [view for view in views_in_use.copy() if (<View>view).stream == first_id] if first_id else None


cdef int let_views_go(list views) except -1:
    for view in views or ():
        (<View>view).release()
        views_in_use.discard(view)
    return 0
