# A class for each cukeep_allocator_create_* that takes no callback.

ctypedef cukeep_status (*PlainAdaptor)(cukeep_allocator, cukeep_allocator *) noexcept nogil
ctypedef cukeep_status (*OneSizeAdaptor)(cukeep_allocator, size_t, cukeep_allocator *) noexcept nogil
ctypedef cukeep_status (*TwoSizeAdaptor)(cukeep_allocator, size_t, size_t, cukeep_allocator *) noexcept nogil


cdef int layer(Allocator made, PlainAdaptor function, Allocator upstream) except -1:
    cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
    cdef cukeep_status status
    with nogil:
        status = function(below, &out)
    return made.own(status, out.id)


cdef int layer_with_size(Allocator made, OneSizeAdaptor function, Allocator upstream, size) except -1:
    cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
    cdef size_t count = upstream.bytes_of(size)
    cdef cukeep_status status
    cdef Caller outer = begin_wait()
    with nogil:
        status = function(below, count, &out)
    return end_call(outer, status, made, out.id)


cdef int layer_with_sizes(Allocator made, TwoSizeAdaptor function, Allocator upstream, first, second) except -1:
    cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
    cdef size_t one = upstream.bytes_of(first), other = upstream.bytes_of(second)
    cdef cukeep_status status
    cdef Caller outer = begin_wait()
    with nogil:
        status = function(below, one, other, &out)
    return end_call(outer, status, made, out.id)


cdef class PinnedAllocator(Allocator):
    """Page-locked host memory, ordered by the streams of a CUDA device."""

    def __init__(self, device=0):
        self.make(cukeep_allocator_create_pinned, ordinal_of(device))


cdef class ManagedAllocator(Allocator):
    """Managed memory."""

    def __init__(self, device=0):
        self.make(cukeep_allocator_create_managed, ordinal_of(device))


cdef class VirtualAllocator(Allocator):
    """Device memory in whole pages. A PoolAllocator on top of it grows within one range of addresses."""

    def __init__(self, device=0):
        self.make(cukeep_allocator_create_virtual, ordinal_of(device))


cdef class DriverPoolAllocator(Allocator):
    """A new pool of the driver's own, which keeps `release_threshold` idle bytes, or all, through a synchronization."""

    def __init__(self, device=0, release_threshold=None):
        cdef int32_t ordinal = ordinal_of(device)
        cdef cukeep_allocator out = cukeep_allocator(0)
        cdef size_t threshold = <size_t>-1 if release_threshold is None else size_of(release_threshold, ordinal)
        cdef cukeep_status status
        with nogil:
            status = cukeep_allocator_create_driver_pool(ordinal, threshold, &out)
        self.own(status, out.id)


cdef class PoolAllocator(Allocator):
    """A stream-ordered pool that reserves `initial` bytes now and grows up to `maximum` (0: no limit)."""

    def __init__(self, Allocator upstream not None, initial=0, maximum=0):
        layer_with_sizes(self, cukeep_allocator_create_pool, upstream, initial, maximum)


cdef class ArenaAllocator(Allocator):
    """A pool of one reservation, which is never grown or trimmed."""

    def __init__(self, Allocator upstream not None, size):
        layer_with_size(self, cukeep_allocator_create_arena, upstream, size)


cdef class FixedSizeAllocator(Allocator):
    """A pool whose blocks all have one size. It grows by `blocks_per_chunk` blocks (0: about 2 MiB)."""

    def __init__(self, Allocator upstream not None, block_size, size_t blocks_per_chunk=0):
        layer_with_sizes(self, cukeep_allocator_create_fixed_size, upstream, block_size, blocks_per_chunk)


cdef class BinningAllocator(Allocator):
    """Sends each request to the smallest bin that holds it, else to `upstream`. `bins` maps sizes to allocators."""

    def __init__(self, Allocator upstream not None, bins):
        cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
        cdef list pairs = list(bins.items())
        cdef size_t count = len(pairs)
        cdef cukeep_bin *table = <cukeep_bin *>zeroed(count, sizeof(cukeep_bin))
        cdef cukeep_status status
        try:
            for index, (size, allocator) in enumerate(pairs):
                if not isinstance(allocator, Allocator):
                    raise TypeError(f"a bin needs an Allocator, not {type(allocator).__name__}")
                table[index] = cukeep_bin(upstream.bytes_of(size), (<Allocator>allocator).raw())
            with nogil:
                status = cukeep_allocator_create_binning(below, table, count, &out)
            self.own(status, out.id)
        finally:
            free(table)


cdef class LimitingAllocator(Allocator):
    """Refuses to have more than `limit` bytes outstanding."""

    def __init__(self, Allocator upstream not None, limit):
        layer_with_size(self, cukeep_allocator_create_limiting, upstream, limit)


cdef class StatisticsAllocator(Allocator):
    """Counts bytes and allocations, for get_statistics()."""

    def __init__(self, Allocator upstream not None):
        layer(self, cukeep_allocator_create_statistics, upstream)


cdef class TrackingAllocator(Allocator):
    """Remembers what is outstanding, for list_outstanding(), and with `backtraces` the native stack of each."""

    def __init__(self, Allocator upstream not None, *, bint backtraces=False):
        cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
        cdef cukeep_status status
        with nogil:
            status = cukeep_allocator_create_tracking(below, CUKEEP_TRACKING_BACKTRACES if backtraces else 0, &out)
        self.own(status, out.id)


cdef class LoggingAllocator(Allocator):
    """Writes a CSV row to `path` for each allocation and free. With `unbuffered`, a crash loses none."""

    def __init__(self, Allocator upstream not None, path, *, bint unbuffered=False):
        cdef cukeep_allocator below = upstream.raw(), out = cukeep_allocator(0)
        cdef cukeep_status status
        text = path_of(path)
        cdef const char *characters = text
        with nogil:
            status = cukeep_allocator_create_logging(below, characters, &out)
        self.own(status, out.id)
        if unbuffered:
            with nogil:
                status = cukeep_allocator_unbuffer_log(out)
            check(status)


cdef class AlignedAllocator(Allocator):
    """Aligns allocations of at least `threshold` bytes to `alignment`, a power of two."""

    def __init__(self, Allocator upstream not None, alignment, threshold=0):
        layer_with_sizes(self, cukeep_allocator_create_aligned, upstream, alignment, threshold)


cdef class PrefetchAllocator(Allocator):
    """Prefetches each managed allocation to the device, on its stream."""

    def __init__(self, Allocator upstream not None):
        layer(self, cukeep_allocator_create_prefetch, upstream)


cdef class FallbackAllocator(Allocator):
    """Allocates from `to` when `upstream` is out of memory."""

    def __init__(self, Allocator upstream not None, Allocator to not None):
        cdef cukeep_allocator one = upstream.raw(), other = to.raw(), out = cukeep_allocator(0)
        cdef cukeep_status status
        with nogil:
            status = cukeep_allocator_create_fallback(one, other, &out)
        self.own(status, out.id)
