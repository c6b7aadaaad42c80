"""Evidence that the simulated driver is fair: NVIDIA's own Python clients run on it with no violation and no leak."""

import ctypes

from simtest import ALL, sim64, sim_text, violations


def with_cuda_bindings():
    from cuda.bindings import driver

    def ok(result):
        assert result[0] == driver.CUresult.CUDA_SUCCESS, result
        return result[-1]

    ok(driver.cuInit(0))
    device = ok(driver.cuDeviceGet(1))
    assert ok(driver.cuDeviceGetName(64, device)).startswith(b"Simulated")
    ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(device))))
    up, down = ok(driver.cuStreamCreate(1)), ok(driver.cuStreamCreateWithPriority(1, -1))
    begin, end = ok(driver.cuEventCreate(0)), ok(driver.cuEventCreate(0))
    memory, pinned = ok(driver.cuMemAllocAsync(5, up)), ok(driver.cuMemAllocHost(5))
    ok(driver.cuEventRecord(begin, up))
    ok(driver.cuMemcpyHtoDAsync(memory, b"hello", 5, up))
    ok(driver.cuEventRecord(end, up))
    ok(driver.cuStreamWaitEvent(down, end, 0))
    ok(driver.cuMemcpyDtoHAsync(pinned, memory, 5, down))
    ok(driver.cuMemFreeAsync(memory, down))
    ok(driver.cuStreamSynchronize(down))
    assert ctypes.string_at(pinned, 5) == b"hello" and ok(driver.cuEventElapsedTime(begin, end)) >= 0
    ok(driver.cuMemFreeHost(pinned))
    for stream, event in [(up, begin), (down, end)]:
        ok(driver.cuStreamDestroy(stream))
        ok(driver.cuEventDestroy(event))
    assert sim64.live_count(ALL) == 0, sim_text.leaks()
    ok(driver.cuDevicePrimaryCtxRelease(device))


def test_cuda_bindings():
    assert violations(with_cuda_bindings) == []


def with_cuda_core():
    from cuda.core import Device, LegacyPinnedMemoryResource

    device = Device(0)
    device.set_current()
    up, down = device.create_stream(), device.create_stream()
    source, result = (LegacyPinnedMemoryResource().allocate(5) for _ in range(2))
    ctypes.memmove(int(source.handle), b"hello", 5)
    memory = device.allocate(5, stream=up)
    memory.copy_from(source, stream=up)
    event = up.record()
    down.wait(event)
    memory.copy_to(result, stream=down)
    memory.close(down)
    down.sync()
    assert event.is_done and ctypes.string_at(int(result.handle), 5) == b"hello"
    for resource in (source, result, event, up, down):
        resource.close()
    assert sim64.live_count(ALL) == 0, sim_text.leaks()


def test_cuda_core():
    assert violations(with_cuda_core) == []
