ctypedef cukeep_status (*SourceFunction)(int32_t, cukeep_allocator *) noexcept nogil
ctypedef cukeep_status (*StatisticsFunction)(cukeep_allocator, cukeep_statistics *) noexcept nogil
ctypedef cukeep_status (*ListFunction)(cukeep_allocator, cukeep_allocation *, size_t, size_t *) noexcept nogil
ctypedef cukeep_status (*AllocatorFunction)(cukeep_allocator) noexcept nogil


cdef class Allocator(Object):
    """A device's plain memory, and the base of every other allocator.

    A method that needs a pool or an adaptor uses the topmost layer of that kind in the allocator's stack.
    """

    def __init__(self, device=0):
        self.make(cukeep_allocator_create, ordinal_of(device))

    cdef int make(self, SourceFunction function, int32_t device) except -1:
        cdef cukeep_allocator out = cukeep_allocator(0)
        cdef cukeep_status status
        cdef Caller outer = begin_wait()
        with nogil:
            status = function(device, &out)
        return end_call(outer, status, self, out.id)

    cdef cukeep_allocator raw(self) except *:
        return cukeep_allocator(self.open_id())

    cdef size_t bytes_of(self, size) except? 0:
        return size_of(size, device_of(self.open_id()))

    cdef int run(self, AllocatorFunction function) except -1:
        cdef cukeep_allocator allocator = self.raw()
        cdef cukeep_status status
        with nogil:
            status = function(allocator)
        return check(status)

    cdef object statistics(self, StatisticsFunction function):
        cdef cukeep_statistics out
        out.struct_size = sizeof(out)
        check(function(self.raw(), &out))
        return _records.Statistics(
            out.current_bytes, out.peak_bytes, out.total_bytes, out.current_count, out.peak_count, out.total_count
        )

    @staticmethod
    def from_description(description, device=0):
        """Builds a stack from one line, source first: "managed | pool(1GiB, maximum=50%) | statistics"."""
        cdef int32_t ordinal = ordinal_of(device)
        cdef Allocator made = Allocator.__new__(Allocator)
        cdef cukeep_allocator out = cukeep_allocator(0)
        cdef cukeep_status status
        text = text_of(description, "description")
        cdef const char *characters = text
        cdef Caller outer = begin_wait()
        with nogil:
            status = cukeep_allocator_create_from_description(ordinal, characters, &out)
        end_call(outer, status, made, out.id)
        return made

    def trim(self, keep=0):
        """Makes each pool in the stack give back idle chunks, for as long as it keeps `keep` bytes."""
        cdef cukeep_allocator allocator = self.raw()
        cdef size_t size = self.bytes_of(keep)
        cdef cukeep_status status
        cdef Caller outer = begin_wait()
        with nogil:
            status = cukeep_allocator_trim(allocator, size)
        end_call(outer, status)

    def get_pool_usage(self):
        """The bytes of a pool, an arena or a fixed-size allocator."""
        cdef cukeep_pool_usage out
        out.struct_size = sizeof(out)
        check(cukeep_allocator_get_pool_usage(self.raw(), &out))
        return _records.PoolUsage(out.in_use, out.reserved, out.largest_free)

    def get_statistics(self):
        """The figures since the statistics adaptor was created."""
        return self.statistics(cukeep_allocator_get_statistics)

    def push_statistics(self):
        """Opens a scope that counts from zero."""
        self.run(cukeep_allocator_push_statistics)

    def pop_statistics(self):
        """Closes the innermost scope and returns its figures."""
        return self.statistics(cukeep_allocator_pop_statistics)

    def list_outstanding(self):
        """A tracking adaptor's outstanding allocations, by address."""
        return self.allocations(cukeep_allocator_list_outstanding)

    def list_chunks(self):
        """The chunks that make up a pool's reserved bytes, by address."""
        return self.allocations(cukeep_allocator_list_chunks)

    cdef allocations(self, ListFunction read):
        cdef size_t capacity = 64, count = 0
        cdef cukeep_allocation *found
        while True:
            found = <cukeep_allocation *>zeroed(capacity, sizeof(cukeep_allocation))
            try:
                check(read(self.raw(), found, capacity, &count))
                if count <= capacity:
                    return [_records.Allocation(<uintptr_t>found[i].pointer, found[i].size) for i in range(count)]
            finally:
                free(found)
            capacity = 2 * count

    def describe_outstanding(self):
        """The same as text, with streams and any backtraces."""
        return text_from(outstanding_of, self.open_id())

    def flush_log(self):
        """Writes a logging adaptor's buffered rows."""
        self.run(cukeep_allocator_flush_log)


cdef void *zeroed(size_t count, size_t size) except NULL:
    cdef void *memory = calloc(count or 1, size)
    if memory == NULL:
        raise MemoryError()
    return memory


def device_get_allocator(device=0):
    """The device's default allocator. Unless one was set, it is built from CUKEEP_ALLOCATOR, or is a pool."""
    cdef Allocator made = Allocator.__new__(Allocator)
    made.make(cukeep_device_get_allocator, ordinal_of(device))
    return made


def device_set_allocator(device, Allocator allocator):
    """Replaces the device's default allocator; None goes back to CUKEEP_ALLOCATOR."""
    cdef int32_t ordinal = ordinal_of(device)
    cdef cukeep_allocator given = cukeep_allocator(0) if allocator is None else allocator.raw()
    cdef cukeep_status status
    with nogil:
        status = cukeep_device_set_allocator(ordinal, given)
    check(status)


cdef cukeep_status outstanding_of(uint64_t id, char *text, size_t capacity, size_t *length) noexcept nogil:
    return cukeep_allocator_describe_outstanding(cukeep_allocator(id), text, capacity, length)
