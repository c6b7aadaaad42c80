"""Each allocator's class reaches its function with its arguments in order. The C tests cover what they do."""

import ctypes
import gc
from pathlib import Path

from support import SIM_ALL, cuda, raises, unraisable

import cukeep
from cukeep import HOST, Buffer
from cukeep import ctypes as raw

libc = ctypes.CDLL(None)
libc.aligned_alloc.restype = ctypes.c_void_p


def test_every_kind_has_a_class():
    prefix = "cukeep_allocator_create_"
    kinds = {name.removeprefix(prefix) for name in vars(raw) if name.startswith(prefix)} - {"from_description"}
    assert len(kinds) >= 16
    assert all(
        issubclass(getattr(cukeep, f"{kind.title().replace('_', '')}Allocator"), cukeep.Allocator) for kind in kinds
    )


def test_sources():
    for allocator, call in (
        (cukeep.Allocator(1), b"cuMemAlloc"),
        (cukeep.PinnedAllocator(1), None),
        (cukeep.PrefetchAllocator(cukeep.ManagedAllocator(1)), b"cuMemPrefetchAsync"),
        (cukeep.VirtualAllocator(1), b"cuMemMap"),
        (cukeep.DriverPoolAllocator(1, "1MiB"), b"cuMemAllocFromPoolAsync"),
    ):
        before = cuda.cusim_live_count(SIM_ALL)
        buffer = Buffer("1KiB", allocator=allocator)
        assert (buffer.device, buffer.size) == (1, 1024) and cuda.cusim_live_count(SIM_ALL) > before
        assert cuda.cusim_call_count(call) if call else cuda.cusim_is_alive(3, ctypes.c_void_p(buffer.data))
        buffer.close()
        cukeep.flush()


def test_pools():
    plain = cukeep.Allocator(HOST)
    pool = cukeep.PoolAllocator(plain, initial="1MiB", maximum="2MiB")
    with Buffer(1000, allocator=pool):
        assert (pool.get_pool_usage().in_use, pool.get_pool_usage().reserved) == (1024, 1 << 20)
    with raises(cukeep.OutOfMemoryError):
        Buffer("3MiB", allocator=pool)
    pool.trim()
    cukeep.flush()
    assert pool.get_pool_usage().reserved == 0
    assert cukeep.ArenaAllocator(plain, "4MiB").get_pool_usage() == cukeep.PoolUsage(0, 4 << 20, 4 << 20)
    fixed = cukeep.FixedSizeAllocator(plain, "4KiB", 3)
    binning = cukeep.BinningAllocator(plain, {"4KiB": fixed})
    with Buffer(10, allocator=binning), Buffer(5000, allocator=binning):
        assert (fixed.get_pool_usage().in_use, fixed.get_pool_usage().reserved) == (4096, 3 * 4096)
    with raises(TypeError):
        cukeep.BinningAllocator(plain, {1: None})


def test_a_pool_lists_its_chunks():
    pool = cukeep.Allocator.from_description("arena(1M)", HOST)
    assert pool.list_chunks() == [cukeep.Allocation(Buffer(1 << 20, allocator=pool).data, 1 << 20)]


def test_adaptors():
    plain = cukeep.Allocator(HOST)
    second = cukeep.StatisticsAllocator(plain)
    tracking = cukeep.TrackingAllocator(cukeep.FallbackAllocator(cukeep.LimitingAllocator(plain, 256), second))
    top = cukeep.LoggingAllocator(tracking, Path("log.csv"))
    second.push_statistics()
    buffers = [Buffer(256, allocator=top) for _ in range(200)]
    figures = cukeep.Statistics(*[199 * 256] * 3, *[199] * 3)
    assert second.pop_statistics() == second.get_statistics() == figures
    assert top.list_outstanding() == [cukeep.Allocation(data, 256) for data in sorted(each.data for each in buffers)]
    text = top.describe_outstanding()
    assert all(f"{each.data:#x}" in text for each in buffers)
    top.flush_log()
    assert Path("log.csv").read_text().count(",allocate,") == 200
    assert Buffer(8, allocator=cukeep.AlignedAllocator(plain, "1MiB")).data % (1 << 20) == 0


def test_a_log_is_buffered_unless_told_otherwise():
    for lines, options in ((0, {}), (3, {"unbuffered": True})):
        log = cukeep.LoggingAllocator(cukeep.Allocator(HOST), f"{lines}.csv", **options)
        Buffer(8, allocator=log).close()
        assert len(Path(f"{lines}.csv").read_text().splitlines()) == lines


def test_the_default_allocator():
    described = cukeep.Allocator.from_description("pool | statistics", 1)
    cukeep.device_set_allocator(1, described)
    with Buffer(256, stream=cukeep.Stream(1)):
        assert cukeep.device_get_allocator(1).get_statistics().current_count == 1
    cukeep.device_set_allocator(1, None)
    cukeep.device_trim(1)
    with raises(cukeep.InvalidArgumentError):
        cukeep.device_get_allocator(1).get_statistics()
    assert Buffer(256).device == 0


def test_callbacks():
    calls = []

    def allocate(size, stream):
        calls.append((libc.aligned_alloc(256, size), size, stream))
        return calls[-1][0]

    stream = cukeep.Stream(HOST)
    allocator = cukeep.CallbackAllocator(allocate, lambda *given: calls.append(given), HOST, stream_ordered=True)
    buffer = Buffer(512, allocator=allocator, stream=stream)
    expected = [(buffer.data, 512, stream.native)] * 2
    del allocator
    gc.collect()
    cukeep.flush()
    buffer.close()
    assert calls == expected


def test_an_exception_in_an_allocation_reaches_the_caller():
    calls, errors = [], unraisable()

    def allocate(size, stream):
        calls.append(size)
        raise {256: KeyboardInterrupt, 512: MemoryError}.get(size, KeyError)

    allocator = cukeep.CallbackAllocator(allocate, print, HOST)
    with raises(KeyboardInterrupt):
        Buffer(256, allocator=allocator)
    assert calls == [256]
    with raises(cukeep.OutOfMemoryError):
        Buffer(512, allocator=allocator)
    full = cukeep.LimitingAllocator(cukeep.Allocator(HOST), 256)
    with raises(ZeroDivisionError):
        Buffer(512, allocator=cukeep.FailureCallbackAllocator(full, lambda size: 1 / 0))
    assert errors == []
    with raises(cukeep.OutOfMemoryError):
        cukeep.ArenaAllocator(allocator, 4096)
    assert {type(error) for error in errors} == {KeyError}


def test_callbacks_that_make_room():
    limited = cukeep.LimitingAllocator(cukeep.Allocator(HOST), 256)
    first = Buffer(256, allocator=limited)
    retrying = cukeep.FailureCallbackAllocator(limited, lambda size: first.close() or next(tries))
    tries = iter([True, *[False] * 9])
    gc.disable()
    cycle = [Buffer(256, allocator=retrying)]
    assert first.closed
    cycle.append(cycle)
    del cycle
    with raises(MemoryError):
        Buffer(256, allocator=limited)
    cukeep.set_out_of_memory_hook(gc.collect)
    Buffer(256, allocator=limited)
    cukeep.set_out_of_memory_hook(None)
