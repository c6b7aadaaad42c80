cdef enum:
    LEGACY_STREAM = 1
    PER_THREAD_STREAM = 2


cdef class Stream(Object):
    """An in-order queue of work on a CUDA device or on the host."""

    def __init__(self, device=0, *, bint non_blocking=False, int32_t priority=0):
        self.make(False, ordinal_of(device), non_blocking, priority)

    cdef int make(self, bint lease, int32_t device, bint non_blocking, int32_t priority) except -1:
        cdef cukeep_stream out = cukeep_stream(0)
        cdef uint32_t flags = CUKEEP_STREAM_NON_BLOCKING if non_blocking else 0
        cdef cukeep_status status
        with nogil:
            if lease:
                status = cukeep_stream_lease(device, flags, priority, &out)
            else:
                status = cukeep_stream_create(device, flags, priority, &out)
        return self.own(status, out.id)

    cdef int wrap(self, bint adopt, int32_t device, uintptr_t native, uint32_t flags) except -1:
        cdef cukeep_stream out = cukeep_stream(0)
        cdef cukeep_status status
        with nogil:
            if adopt:
                status = cukeep_stream_adopt(device, <void *>native, flags, &out)
            else:
                status = cukeep_stream_borrow(device, <void *>native, flags, &out)
        return self.own(status, out.id)

    cdef int wrap_address(self, bint adopt, device, uintptr_t native) except -1:
        if device is not None:
            return self.wrap(adopt, ordinal_of(device), native, 0)
        return self.wrap(adopt, 0, native, finding_device(native))

    cdef int wrap_object(self, foreign, uintptr_t native, int32_t device, uint32_t flags) except -1:
        if device == CUKEEP_HOST:
            raise InvalidArgumentError("a CUDA stream cannot be used as a stream of the host")
        self.wrap(False, device, native, flags)
        Keeper(foreign, device_runtime(device_of(self.open_id()))).tie(self)
        return 0

    cdef list facts(self):
        return [f"native={self.native:#x}"]

    @classmethod
    def lease(cls, device=0, *, bint non_blocking=False, int32_t priority=0):
        """Takes an idle stream from the device's pool, to which the release returns it."""
        cdef Stream made = cls.__new__(cls)
        made.make(True, ordinal_of(device), non_blocking, priority)
        return made

    @classmethod
    def borrow(cls, native, device=None):
        """Wraps a native stream that is never destroyed: an address, or an object with __cuda_stream__.

        Such an object is kept alive for as long as anything depends on the stream. Without `device`, the stream is
        asked for its own. A default stream has none: as an address it is device 0's, and from an object it is that of
        the current context, if there is one.
        """
        if isinstance(native, Stream):
            return cls.from_id((<Stream>native).open_id())
        cdef Stream made = cls.__new__(cls)
        if not hasattr(native, "__cuda_stream__"):
            made.wrap_address(False, device, address_of(native, "native"))
        elif device is None:
            made.wrap_object(native, foreign_address(native), 0, CUKEEP_STREAM_FIND_DEVICE)
        else:
            made.wrap_object(native, foreign_address(native), ordinal_of(device), 0)
        return made

    @classmethod
    def adopt(cls, native, device=None):
        """Takes ownership of a CUDA stream, unless it raises. Without `device`, the stream is asked for its own."""
        cdef Stream made = cls.__new__(cls)
        made.wrap_address(True, device, address_of(native, "native"))
        return made

    @property
    def native(self):
        """The CUstream as an integer, valid while the stream is open."""
        cdef void *native = NULL
        check(cukeep_stream_native(cukeep_stream(self.open_id()), &native))
        return <uintptr_t>native

    _as_parameter_ = AsParameter()

    def __int__(self):
        return self.native

    def __cuda_stream__(self):
        if device_of(self.open_id()) == CUKEEP_HOST:
            raise InvalidArgumentError("a stream of the host is not a CUDA stream")
        return 0, self.native

    def synchronize(self):
        """Waits until the stream has done its work."""
        cdef cukeep_stream stream = cukeep_stream(self.open_id())
        cdef cukeep_status status
        cdef list views = views_on(stream)
        cdef Caller outer = begin_wait()
        with nogil:
            status = cukeep_stream_synchronize(stream)
        end_call(outer, status)
        let_views_go(views)

    def query(self):
        """Whether the stream has done its work."""
        cdef cukeep_stream stream = cukeep_stream(self.open_id())
        cdef int32_t done = 0
        cdef cukeep_status status
        cdef list views = views_on(stream)
        with nogil:
            status = cukeep_stream_query(stream, &done)
        check(status)
        if done:
            let_views_go(views)
        return done != 0

    def wait_event(self, Event event not None):
        """Makes the stream's later work wait for what the event has recorded."""
        cdef cukeep_stream stream = cukeep_stream(self.open_id())
        cdef cukeep_event point = cukeep_event(event.open_id())
        cdef cukeep_status status
        with nogil:
            status = cukeep_stream_wait_event(stream, point)
        check(status)

    def enqueue(self, function, /, *arguments):
        """Calls function(*arguments) on another thread, in the stream's order. It may make no CUDA call.

        Nor may the finalizers of the function and its arguments, which are let go on that thread.
        """
        need_callable(function)
        cdef cukeep_stream stream = cukeep_stream(self.open_id())
        if interpreter_has_ended:
            return
        cdef cukeep_runtime runtime = cukeep_runtime(interpreter())
        cdef uintptr_t token = keep((function, arguments))
        cdef cukeep_status status
        with nogil:
            status = cukeep_stream_enqueue(stream, runtime, on_stream, <void *>token)
        if not is_ending(status):
            check_kept(status, token)

    def copy(self, destination, source, size=None):
        """Copies in the stream's order. The size defaults to the source's.

        Each side is a Buffer, an address, or an object with the buffer protocol, which is kept until the copy is done.

        An address is neither checked for its size nor kept. An integer or a pointer is an address even if it has the
        buffer protocol, as c_void_p does. But a c_uint64 is eight bytes of memory, so give a CUdeviceptr as its
        `value`.

        A kept object must be C-contiguous, and cannot be resized or closed. It is let go when synchronize() returns or
        query() is true, or else some milliseconds after the copy. After a reset, or once the interpreter is ending, it
        is kept for good.
        """
        cdef cukeep_stream stream = cukeep_stream(self.open_id())
        cdef Range to = Range(destination, "destination", True), start = Range(source, "source", False)
        cdef size_t count = start.length(size, self)
        cdef cukeep_status status
        to.need(count)
        start.need(count)
        to.begin(self)
        start.begin(self)
        with nogil:
            status = cukeep_stream_copy(stream, to.address, start.address, count)
        check(status)
        to.end(stream)
        start.end(stream)

    def fill(self, destination, uint8_t value, size=None):
        """Sets the bytes of a destination such as copy() takes, in the stream's order."""
        cdef cukeep_stream stream = cukeep_stream(self.open_id())
        cdef Range to = Range(destination, "destination", True)
        cdef size_t count = to.length(size, self)
        cdef cukeep_status status
        to.need(count)
        to.begin(self)
        with nogil:
            status = cukeep_stream_fill(stream, to.address, value, count)
        check(status)
        to.end(stream)


cdef uint32_t finding_device(uintptr_t native) noexcept:
    """The flags that put a stream on its own device, and leave a default stream on the device that is named."""
    return CUKEEP_STREAM_FIND_DEVICE if native > PER_THREAD_STREAM else 0


cdef uintptr_t foreign_address(stream) except? 0:
    if not hasattr(stream, "__cuda_stream__"):
        raise TypeError(
            f"expected a Stream or an object with __cuda_stream__, not {type(stream).__name__}; "
            "Stream.borrow wraps an address"
        )
    version, address = stream.__cuda_stream__()
    if version != 0:
        raise InvalidArgumentError(f"__cuda_stream__ gave version {version!r}, and only 0 is known")
    return integer_of(address)


cdef Stream stream_for(stream, uint64_t other):
    """An argument as a Stream. None, and a foreign default stream, are on the device of the object `other`."""
    if isinstance(stream, Stream):
        return stream
    if stream is None:
        return Stream.borrow(0, device_of(other))
    cdef uintptr_t native = foreign_address(stream)
    cdef Stream made = Stream.__new__(Stream)
    made.wrap_object(stream, native, device_of(other), finding_device(native))
    return made


cdef Stream own_stream(stream):
    """An argument as a Stream, on its own device."""
    if isinstance(stream, Stream):
        return stream
    cdef Stream made = Stream.__new__(Stream)
    made.wrap_object(stream, foreign_address(stream), 0, CUKEEP_STREAM_FIND_DEVICE)
    return made


cdef void on_stream(void *token) noexcept nogil:
    if Py_IsInitialized():
        run_enqueued(token)


cdef void run_enqueued(void *token) noexcept with gil:
    cdef Suspended suspended = enter_python()
    call_enqueued(<uintptr_t>token, &suspended.caller)
    leave_python(suspended)


cdef void call_enqueued(uintptr_t token, Caller *to) noexcept:
    entry = kept.pop(token, None)
    if entry is not None:
        call(entry[0], entry[1], to)
