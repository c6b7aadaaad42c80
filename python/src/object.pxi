cdef class Object:
    """Owns one id. Dropping it queues the release and never waits; close() releases at once."""

    cdef uint64_t _id
    # Set by close(), for why_alive.
    cdef uint64_t first_id
    cdef object __weakref__

    def __init__(self):
        raise TypeError("Object is the base of cukeep's classes; create one of those")

    def __dealloc__(self):
        if self._id != 0:
            cukeep_destroy_later(self._id)

    @cython.final
    cdef inline uint64_t open_id(self) except 0:
        """Never null, which C would take for a default. Should another thread close it next, C says STALE."""
        if self._id == 0:
            raise StaleError(f"this {type(self).__name__} is closed")
        return self._id

    @cython.final
    cdef inline int own(self, cukeep_status status, uint64_t id) except -1:
        """Takes the output of a call, or raises its failure."""
        check(status)
        if self._id != 0:
            cukeep_destroy_later(self._id)
        self._id = id
        return note_origin(id)

    @cython.final
    cdef int share(self, uint64_t id) except -1:
        cdef uint64_t clone = 0
        cdef cukeep_status status = cukeep_clone(id, &clone)
        return self.own(status, clone)

    cdef list facts(self):
        """What repr shows."""
        return []

    @classmethod
    def from_id(cls, uint64_t id):
        """Wraps a clone of an id of this kind from the C API. The caller keeps its own."""
        cdef Object made = cls.__new__(cls)
        made.share(id)
        return made

    @property
    def id(self):
        """The id, for the C API. It stays this object's."""
        return self.open_id()

    @property
    def closed(self):
        return self._id == 0

    @property
    def label(self):
        """Text for snapshots and reports, or None. It is the object's, so clones share it and it outlasts close()."""
        return text_from(cukeep_get_label, self.open_id()) or None

    @label.setter
    def label(self, label):
        cdef bytes text = b"" if label is None else text_of(label)
        check(cukeep_set_label(self.open_id(), text))

    @property
    def device(self):
        """A CUDA ordinal, HOST, or None for an object that is on no device."""
        cdef int32_t device = 0
        cdef cukeep_status status = cukeep_get_device(self.open_id(), &device)
        if status == CUKEEP_ERROR_INVALID_ARGUMENT:
            return None
        check(status)
        return device

    def close(self):
        """Destroys the id, and releases whatever it was the last to keep alive. Closing again does nothing."""
        cdef uint64_t id = self._id
        cdef cukeep_status status
        self._id = 0
        if id != 0:
            self.first_id = id
            cukeep_get_first_id(id, &self.first_id)
        with nogil:
            status = cukeep_destroy(id)
        check(status)

    def clone(self):
        """Another owner of the same native object, to be closed or dropped on its own."""
        made = type(self).from_id(self.open_id())
        if hasattr(self, "__dict__"):
            made.__dict__.update(self.__dict__)
        return made

    def depend(self, Object parent not None):
        """Keeps `parent` alive until this object has been released."""
        check(cukeep_depend(self.open_id(), parent.open_id()))

    def undepend(self, Object parent not None):
        """Undoes depend()."""
        check(cukeep_undepend(self.open_id(), parent.open_id()))

    def __enter__(self):
        self.open_id()
        return self

    def __exit__(self, *details):
        self.close()

    def __copy__(self):
        return self.clone()

    def __deepcopy__(self, memo):
        return self.clone()

    def __reduce__(self):
        raise TypeError(
            f"cannot pickle a {type(self).__name__}: its id and native object exist in this process only; "
            "create it in the process that uses it"
        )

    def __repr__(self):
        cdef uint64_t id = self._id
        if id == 0:
            return f"<{type(self).__name__} closed>"
        try:
            device = self.device
            facts = self.facts() + ([] if (label := self.label) is None else [f"label={label!r}"])
        except Error as error:
            return f"<{type(self).__name__} id={id:#x} unusable: {type(error).__name__}>"
        if device is not None:
            facts.insert(0, "device=HOST" if device == CUKEEP_HOST else f"device={device}")
        return f"<{' '.join([type(self).__name__, f'id={id:#x}', *facts])}>"


cdef int32_t device_of(uint64_t id) except? -2:
    cdef int32_t device = 0
    check(cukeep_get_device(id, &device))
    return device
