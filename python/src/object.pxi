cdef enum Policy:
    # A drop only queues, so it keeps the GIL.
    QUEUES = 0
    # A drop may run a destructor.
    MAY_RELEASE
    # Not even close() releases: see stand_in.
    ABANDONS


cdef inline void drop_id(uint64_t id, Policy policy) noexcept:
    if id == 0:
        return
    note_call()
    if has_accounts:
        warn_if_abandoning(id)
    if policy == MAY_RELEASE:
        with nogil:
            cukeep_drop(id)
    else:
        cukeep_drop(id)


cdef class Object:
    """Owns one id. close() releases at once. A drop queues the release, unless adopt() was given another policy."""

    cdef uint64_t _id
    # Set by close(), for why_alive.
    cdef uint64_t first_id
    cdef Policy policy
    # Whether the native object may have other owners, or dependants.
    cdef bint is_shared
    cdef object __weakref__

    def __init__(self):
        raise TypeError("Object is the base of cukeep's classes; create one of those")

    def __dealloc__(self):
        self.before_dealloc()
        drop_id(self._id, self.policy)

    cdef void before_dealloc(self) noexcept:
        """A subclass's own __dealloc__ would run while a weak reference can still give the object to another thread."""

    @cython.final
    cdef inline uint64_t swap_id(self, uint64_t id) noexcept:
        with cython.critical_section(self):
            self._id, id = id, self._id
        return id

    @cython.final
    cdef inline uint64_t open_id(self) except 0:
        """Never null, which C would take for a default. Should another thread close it next, C says STALE."""
        cdef uint64_t id = self._id
        if id == 0:
            raise StaleError(f"this {type(self).__name__} is closed")
        return id

    @cython.final
    cdef inline int own(self, cukeep_status status, uint64_t id) except -1:
        """Takes the output of a call, or raises its failure."""
        check(status)
        if has_accounts:
            count_owner(id)
        drop_id(self.swap_id(id), self.policy)
        return note_origin(id)

    cdef list facts(self):
        """What repr shows."""
        return []

    @classmethod
    def from_id(cls, uint64_t id):
        """Wraps a clone of an id of this kind from the C API. The caller keeps its own."""
        cdef Object made = cls.__new__(cls)
        cdef uint64_t clone = 0
        cdef cukeep_status status = cukeep_clone(id, &clone)
        made.own(status, clone)
        made.is_shared = True
        if not isinstance(made, (Buffer, Stream, Event, Allocator, Runtime, Hold)):
            made.policy = MAY_RELEASE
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
        return text_from(label_of, self.open_id()) or None

    @label.setter
    def label(self, label):
        cdef bytes text = b"" if label is None else text_of(label, "label")
        check_unless_ending(cukeep_set_label(self.open_id(), text))

    @property
    def device(self):
        """A CUDA ordinal, HOST, or None for an object that is on no device."""
        cdef int32_t device = 0
        cdef cukeep_status status = cukeep_get_device(self.open_id(), &device)
        if status == CUKEEP_ERROR_INVALID_ARGUMENT or is_ending(status):
            return None
        check(status)
        return device

    def close(self):
        """Destroys the id, and releases whatever it was the last to keep alive. Closing again does nothing.

        Unless the object's policy is "background", it raises what the object's own destructor raises meanwhile.
        """
        cdef uint64_t id = self.swap_id(0)
        cdef cukeep_status status
        if id == 0:
            return
        self.first_id = first_id_of(id)
        if self.policy == ABANDONS:
            drop_id(id, self.policy)
            return
        if has_accounts:
            uncount_owner(self.first_id)
        cdef Caller outer = swap_caller(CLOSING, self.first_id)
        with nogil:
            status = cukeep_destroy(id)
        end_call(outer, status)

    def clone(self):
        """Another owner of the same native object, to be closed or dropped on its own."""
        return self.clone_as(type(self))

    cdef Object clone_as(self, kind):
        cdef Object made = kind.from_id(self.open_id())
        made.policy, self.is_shared = self.policy, True
        if hasattr(self, "__dict__"):
            made.__dict__.update(self.__dict__)
        return made

    def depend(self, Object parent not None):
        """Keeps `parent` alive until this object has been released."""
        check_unless_ending(cukeep_depend(self.open_id(), parent.open_id()))
        parent.is_shared = True
        if has_accounts:
            count_dependant(self, parent._id)

    def undepend(self, Object parent not None):
        """Undoes depend()."""
        check_unless_ending(cukeep_undepend(self.open_id(), parent.open_id()))
        if has_accounts:
            uncount_dependant(self._id, parent._id)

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


cdef uint64_t open_argument(Object argument, str name) except 0:
    if argument._id == 0:
        raise StaleError(f"{name}: this {type(argument).__name__} is closed")
    return argument.open_id()


@cython.internal
@cython.no_gc
cdef class Guard:
    """Keeps a native object alive during one of our calls, in which another thread may close its owner."""

    cdef Object owner
    cdef uint64_t id

    cdef cukeep_status protect(self, Object owner) except *:
        self.owner = owner
        return cukeep_clone(owner.open_id(), &self.id)

    def __dealloc__(self):
        # The last call decides an explicit object's fate. That is an open owner's still to come, or this repeats it.
        if self.id == 0:
            return
        with cython.critical_section(self.owner):
            if self.owner._id != 0:
                cukeep_destroy_later(self.id)
                return
        with nogil:
            cukeep_destroy(self.id)


cdef cukeep_status label_of(uint64_t id, char *text, size_t capacity, size_t *length) noexcept nogil:
    cdef cukeep_status status = cukeep_get_label(id, text, capacity, length)
    return CUKEEP_OK if is_ending(status) else status


cdef int32_t device_of(uint64_t id) except? -2:
    cdef int32_t device = 0
    check(cukeep_get_device(id, &device))
    return device
