cdef extern from "buffer_abi.h":
    enum:
        PyBUF_FORMAT
        PyBUF_ND
        PyBUF_STRIDES


cdef class Buffer(Object):
    """Memory for use in the order of a stream. It keeps its allocator and its stream alive.

    Without an allocator it comes from the default one of the stream's device, or of device 0.

    A drop gives a pool's block back at once. It leaves the free to another thread if the allocator has no pool or has a
    log, or if another thread is inside the pool; close() does not. After use_on(), the free waits for that stream too.

    A view keeps the memory until it is released, a DLPack tensor until its deleter runs, and a consumer of
    __cuda_array_interface__ until this object is collected. numpy.ndarray(buffer=...) releases its view and keeps the
    pointer, so give it memoryview(buffer). No view survives a device reset or a releasing shutdown. Managed memory that
    the host has viewed is not reused until its stream has passed the free.
    """

    # A clone for the consumers of __cuda_array_interface__, who keep this object and never say when they are done.
    cdef uint64_t exported

    def __init__(self, size, *, Allocator allocator=None, stream=None):
        if allocator is None:
            if not isinstance(stream, Stream) and hasattr(stream, "__cuda_stream__"):
                stream = Stream.borrow(stream)
            allocator = device_get_allocator(stream.device if isinstance(stream, Stream) else 0)
        cdef cukeep_allocator source = cukeep_allocator(allocator.open_id())
        cdef size_t count = size_of(size, device_of(source.id) if isinstance(size, str) else 0)
        cdef Stream given = None if stream is None else stream_for(stream, source.id)
        cdef cukeep_stream on = cukeep_stream(0 if given is None else given.open_id())
        cdef cukeep_buffer out = cukeep_buffer(0)
        cdef cukeep_status status
        cdef Caller outer = begin_wait(ALLOCATING)
        with nogil:
            status = cukeep_buffer_create(source, count, on, &out)
        end_call(outer, status, self, out.id)

    cdef void before_dealloc(self) noexcept:
        if self.exported != 0:
            cukeep_drop(self.exported)

    cdef list facts(self):
        return [f"data={self.data:#x}", f"size={self.size}"]

    cdef uint32_t memory(self) except? 0:
        cdef uint32_t memory = 0
        check(cukeep_buffer_memory_kind(cukeep_buffer(self.open_id()), &memory))
        return memory

    cdef int expose_to_host(self) except -1:
        """The host writes in no stream's order, so managed memory's reuse must wait until its free is passed."""
        if self.memory() != CUKEEP_MEMORY_MANAGED:
            return 0
        cdef cukeep_buffer buffer = cukeep_buffer(self.open_id())
        cdef cukeep_stream own = cukeep_stream(0)
        cdef cukeep_status status
        check(cukeep_buffer_stream(buffer, &own))
        with nogil:
            status = cukeep_buffer_use_on(buffer, own)
        try:
            return check(status)
        finally:
            cukeep_destroy_later(own.id)

    @property
    def data(self):
        """The address as an integer, valid while the buffer is open. It is 0 if the size is."""
        cdef void *data = NULL
        check(cukeep_buffer_data(cukeep_buffer(self.open_id()), &data))
        return <uintptr_t>data

    @property
    def size(self):
        """The number of bytes that was asked for."""
        cdef size_t size = 0
        check(cukeep_buffer_size(cukeep_buffer(self.open_id()), &size))
        return size

    @property
    def stream(self):
        """A new owner of the stream on which the buffer was allocated."""
        cdef Stream made = Stream.__new__(Stream)
        cdef cukeep_stream out = cukeep_stream(0)
        cdef cukeep_status status = cukeep_buffer_stream(cukeep_buffer(self.open_id()), &out)
        made.own(status, out.id)
        return made if out.id != 0 else stream_for(None, self.open_id())

    def use_on(self, stream):
        """Declares that a further stream uses the buffer, so that the free waits for it too."""
        cdef cukeep_buffer buffer = cukeep_buffer(self.open_id())
        cdef Stream given = stream_for(stream, buffer.id)
        cdef cukeep_stream on = cukeep_stream(given.open_id())
        cdef cukeep_status status
        with nogil:
            status = cukeep_buffer_use_on(buffer, on)
        check(status)

    def __getbuffer__(self, Py_buffer *view, int flags):
        cdef uint64_t clone = 0
        if self.memory() == CUKEEP_MEMORY_DEVICE:
            raise BufferError("the host cannot address device memory; copy it to a pinned buffer")
        self.expose_to_host()
        view.buf = <void *><uintptr_t>self.data
        view.len = self.size
        # NumPy may keep a memoryview's `obj` and drop the view, so that is an owner too.
        view.obj = Buffer.from_id(self.open_id())
        check(cukeep_clone(self.open_id(), &clone))
        view.internal = <void *>clone
        view.readonly = False
        view.itemsize = 1
        view.ndim = 1
        view.format = <char *>"B" if flags & PyBUF_FORMAT else NULL
        view.shape = &view.len if flags & PyBUF_ND else NULL
        view.strides = &view.itemsize if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
        view.suboffsets = NULL

    def __releasebuffer__(self, Py_buffer *view):
        cukeep_finalize(view.internal)

    @property
    def __cuda_array_interface__(self):
        if self.memory() == CUKEEP_MEMORY_HOST:
            raise AttributeError("a buffer of the host has no __cuda_array_interface__")
        with cython.critical_section(self):
            if self.exported == 0:
                check(cukeep_clone(self.open_id(), &self.exported))
        return {
            "version": 3,
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.data, False),
            "strides": None,
            "stream": self.stream.native or LEGACY_STREAM,
        }

    def __dlpack_device__(self):
        cdef DLDevice device = dlpack_device(self)
        return device.device_type, device.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Exports the bytes as one dimension of uint8, ordered after the work given so far to the buffer's stream.

        Without `stream`, it waits for that work if the host can read the memory. The free waits for a consumer's
        default stream. Declare any other stream with use_on().
        """
        if copy:
            raise BufferError("a Buffer is exported in place, never as a copy")
        return export_dlpack(self.clone(), stream, max_version is not None and max_version[0] >= 1, dl_device)
