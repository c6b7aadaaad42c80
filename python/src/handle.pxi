cdef class Handle(Object):
    """A handle of a vendor library, such as "cublas" or "custatevec", or a pointer from adopt()."""

    # What was adopted, for use after the interpreter has abandoned the handle; or 0.
    cdef uintptr_t address
    # Its ctypes type, if it was a POINTER(T); see pointer_types.
    cdef PyObject *pointer_type
    # The context of a Python destructor, or of a Destructor; or 0.
    cdef uintptr_t token
    cdef NativeCall *call

    def __init__(self, library, device=0):
        self.make(False, library, ordinal_of(device))
        # It may have been called on an adopted handle, whose context is not this one's to free.
        self.before_dealloc()
        self.address, self.pointer_type, self.token, self.call = 0, NULL, 0, NULL

    cdef void before_dealloc(self) noexcept:
        if self.token != 0:
            untie_handle(self.token, <PyObject *>self)

    cdef int create(self, bint lease, library, int32_t device) except -1:
        cdef cukeep_handle out = cukeep_handle(0)
        cdef cukeep_status status
        text = text_of(library, "library")
        cdef const char *name = text
        cdef Caller outer = begin_wait()
        with nogil:
            status = cukeep_handle_lease(device, name, &out) if lease else cukeep_handle_create(device, name, &out)
        return end_call(outer, status, self, out.id)

    cdef int make(self, bint lease, library, int32_t device) except -1:
        try:
            return self.create(lease, library, device)
        except _errors.UnavailableError:
            from cukeep._vendors import load_from_wheel
            # A library can take hundreds of megabytes, so it is not loaded for a device that is not there.
            ordinal = 0 if device == CUKEEP_CURRENT_DEVICE else device
            if not 0 <= ordinal < device_count() or load_from_wheel(library) is None:
                raise
        return self.create(lease, library, device)

    cdef Object clone_as(self, kind):
        cdef Handle made
        try:
            made = Object.clone_as(self, kind)
            made.token, made.call = self.token, self.call
        except RuntimeDownError:
            if not interpreter_has_ended or self.address == 0:
                raise
            # It is another object, so the destructor's context is not its own to free.
            made = stand_in(<PyObject *>kind, self.address, 0)
        made.address, made.pointer_type = self.address, self.pointer_type
        return made

    cdef list facts(self):
        return [f"native={self.native:#x}"]

    @classmethod
    def lease(cls, library, device=0):
        """Takes an idle handle from the device's cache, to which the release returns it."""
        cdef Handle made = cls.__new__(cls)
        made.make(True, library, ordinal_of(device))
        return made

    @classmethod
    def adopt(cls, native, destructor, *, parents=(), runtime=None, release="background"):
        """cukeep.adopt(), which makes an instance of this class without calling its __init__.

        A Python callable, a ctypes or cffi callback and a function of a PyDLL run with the GIL, and belong to
        interpreter_runtime() as well as to `runtime`. A library's function runs without it, also in an inline drop.
        Prefer that beside a busy thread: an inline drop with a Python destructor takes the GIL back twice more than
        __del__ would.

        A destructor may refer to its own handle. When such a cycle is collected, the handle is closed and the other
        objects in it are finalized before the destructor runs. The cycle is not collected while it holds an open clone
        of the handle, nor if the handle is of a subclass that has no __dict__.
        """
        cdef PyObject *kind = NULL if cls is Handle else <PyObject *>cls
        cdef uint32_t flags = flags_of(<PyObject *>release)
        return adopt_as(
            kind, <PyObject *>native, <PyObject *>destructor, <PyObject *>parents, <PyObject *>runtime, flags
        )

    @property
    def native(self):
        """The pointer as an integer, valid while the handle is open."""
        cdef void *native = NULL
        cdef cukeep_status status = cukeep_handle_native(cukeep_handle(self.open_id()), &native)
        if is_ending(status) and self.address != 0:
            return self.address
        check(status)
        return <uintptr_t>native

    _as_parameter_ = AsParameter()

    def __int__(self):
        return self.native

    def detach(self):
        """Closes the handle and returns its pointer as an integer, which is the caller's again. No destructor runs.

        If anything else holds the handle, it raises BusyError and changes nothing.
        """
        cdef void *native = NULL
        check(self.give_back(&native))
        return <uintptr_t>native

    cdef cukeep_status give_back(self, void **native) except -1:
        cdef cukeep_handle handle = cukeep_handle(self.open_id())
        cdef uint64_t first_id = first_id_of(handle.id)
        cdef cukeep_status status
        with nogil:
            status = cukeep_handle_detach(handle, native)
        if status == CUKEEP_OK:
            self.first_id = first_id
            if self.swap_id(0) != 0 and has_accounts:
                uncount_owner(first_id)
            free(self.call)
            take_function(self.token)
        return status

    def use_on(self, stream):
        """Declares that a stream uses the handle, so that the release waits for it. None is the default stream."""
        cdef cukeep_handle handle = cukeep_handle(self.open_id())
        cdef Stream given = None
        if stream is not None:
            # A handle that is on no device has none to lend to a foreign default stream.
            is_on_cuda = self.device not in (None, CUKEEP_HOST)
            given = stream_for(stream, handle.id) if is_on_cuda else own_stream(stream)
        cdef cukeep_stream on = cukeep_stream(0 if given is None else given.open_id())
        cdef cukeep_status status
        with nogil:
            status = cukeep_handle_use_on(handle, on)
        check_unless_ending(status)

    def set_stream(self, stream):
        """Sets the library's stream, on which the handle then depends. None is the default stream."""
        cdef cukeep_handle handle = cukeep_handle(self.open_id())
        cdef Stream given = stream_for(stream, handle.id)
        cdef cukeep_stream on = cukeep_stream(given.open_id())
        cdef cukeep_status status
        with nogil:
            status = cukeep_handle_set_stream(handle, on)
        check(status)

    def set_workspace(self, Buffer buffer):
        """Sets the workspace of a cublas, cufft or custatevec handle, which then depends on it. None takes it away."""
        cdef cukeep_handle handle = cukeep_handle(self.open_id())
        cdef cukeep_buffer workspace = cukeep_buffer(0 if buffer is None else buffer.open_id())
        cdef cukeep_status status
        with nogil:
            status = cukeep_handle_set_workspace(handle, workspace)
        check(status)

    def set_allocator(self, Allocator allocator not None):
        """Makes a custatevec or cutensornet handle allocate from `allocator`, on which it then depends."""
        cdef cukeep_handle handle = cukeep_handle(self.open_id())
        cdef cukeep_allocator source = allocator.raw()
        cdef cukeep_status status
        with nogil:
            status = cukeep_handle_set_allocator(handle, source)
        check(status)


def library_set_path(library, path):
    """Names the file to load a vendor library from, before its first use. None forgets the path."""
    name = text_of(library, "library")
    if path is None:
        check(cukeep_library_set_path(name, NULL))
    else:
        text = path_of(path)
        check(cukeep_library_set_path(name, text))
