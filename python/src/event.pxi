cdef inline uint32_t event_flags(bint timing, bint blocking) noexcept nogil:
    return (CUKEEP_EVENT_TIMING if timing else 0) | (CUKEEP_EVENT_BLOCKING if blocking else 0)


cdef class Event(Object):
    """A point in a stream. It counts as done until it is recorded."""

    def __init__(self, device=0, *, bint timing=False, bint blocking=False):
        """With `blocking`, a thread that waits for the event sleeps instead of spinning."""
        cdef int32_t ordinal = ordinal_of(device)
        cdef cukeep_event out = cukeep_event(0)
        cdef cukeep_status status
        with nogil:
            status = cukeep_event_create(ordinal, event_flags(timing, blocking), &out)
        self.own(status, out.id)

    cdef int wrap(self, bint adopt, int32_t device, uintptr_t native, uint32_t flags) except -1:
        cdef cukeep_event out = cukeep_event(0)
        cdef cukeep_status status
        with nogil:
            if adopt:
                status = cukeep_event_adopt(device, <void *>native, flags, &out)
            else:
                status = cukeep_event_borrow(device, <void *>native, flags, &out)
        return self.own(status, out.id)

    @classmethod
    def borrow(cls, native, device=0, *, bint timing=False, bint blocking=False):
        """Wraps a CUDA event that is never destroyed. The driver cannot be asked how it was created, so say that."""
        cdef Event made = cls.__new__(cls)
        made.wrap(False, ordinal_of(device), address_of(native, "native"), event_flags(timing, blocking))
        return made

    @classmethod
    def adopt(cls, native, device=0, *, bint timing=False, bint blocking=False):
        """As borrow(), but takes ownership of the event, unless it raises."""
        cdef Event made = cls.__new__(cls)
        made.wrap(True, ordinal_of(device), address_of(native, "native"), event_flags(timing, blocking))
        return made

    @property
    def native(self):
        """The CUevent as an integer, valid while the event is open."""
        cdef void *native = NULL
        check(cukeep_event_native(cukeep_event(self.open_id()), &native))
        return <uintptr_t>native

    _as_parameter_ = AsParameter()

    def __int__(self):
        return self.native

    def record(self, stream=None):
        """Makes the event stand for the work given so far to a stream."""
        cdef cukeep_event event = cukeep_event(self.open_id())
        cdef Stream given = stream_for(stream, event.id)
        cdef cukeep_stream on = cukeep_stream(given.open_id())
        cdef cukeep_status status
        with nogil:
            status = cukeep_event_record(event, on)
        check(status)

    def synchronize(self):
        """Waits until the recorded work is done."""
        cdef cukeep_event event = cukeep_event(self.open_id())
        cdef cukeep_status status
        cdef Caller outer = begin_wait()
        with nogil:
            status = cukeep_event_synchronize(event)
        end_call(outer, status)

    def query(self):
        """Whether the recorded work is done."""
        cdef cukeep_event event = cukeep_event(self.open_id())
        cdef int32_t done = 0
        cdef cukeep_status status
        with nogil:
            status = cukeep_event_query(event, &done)
        check(status)
        return done != 0

    def elapsed(self, Event end not None):
        """The milliseconds from this event to `end`. Both need timing=True."""
        cdef cukeep_event first = cukeep_event(self.open_id()), second = cukeep_event(end.open_id())
        cdef float milliseconds = 0
        cdef cukeep_status status
        with nogil:
            status = cukeep_event_elapsed(first, second, &milliseconds)
        check(status)
        return milliseconds
