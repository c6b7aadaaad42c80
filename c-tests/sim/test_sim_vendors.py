"""The stand-ins for NVIDIA's libraries."""

import ctypes
import os
import threading

import pytest
from simtest import (
    HANDLE,
    RELAXED,
    Library,
    alloc,
    attempt,
    callback,
    cu,
    first,
    new_stream,
    sim,
    sim64,
    sim_folder,
    stall,
    start,
    violations,
    write,
)

LIBRARIES = [
    ("libcublas.so.12", "cublas{}_v2", 3),
    ("libcublas.so.13", "cublas{}_v2", 3),
    ("libcublasLt.so.13", "cublasLt{}", 3),
    ("libcusolver.so.12", "cusolverDn{}", 2),
    ("libcusparse.so.12", "cusparse{}", 2),
    ("libcurand.so.10", "curand{}Generator", 102),
    ("libcufft.so.12", "cufft{}", 2),
    ("libcudnn.so.9", "cudnn{}", 4004),
    ("libcutensor.so.2", "cutensor{}", 3),
    ("libcustatevec.so.1", "custatevec{}", 2),
    ("libcutensornet.so.2", "cutensornet{}", 3),
]


def room_for_eight(path, pattern, alloc_failed):
    start(1)
    create, destroy = (getattr(Library(path), pattern.format(verb)) for verb in ("Create", "Destroy"))
    handles = [first(create, 100) for _ in range(8)]
    assert (handles[0] == 0) == ("cufft" in pattern)
    assert create(ctypes.byref(ctypes.c_uint64()), 100) == alloc_failed
    assert [destroy(handle) for handle in handles] == [0] * 8
    assert sim64.live_count(HANDLE) == sim64.bytes_in_use(1) == sim.context_was_created(0) == 0
    assert destroy(handles[0]) != 0


@pytest.mark.parametrize(("soname", "pattern", "alloc_failed"), LIBRARIES)
def test_each_library(soname, pattern, alloc_failed):
    path = sim_folder() / ("vendors12" if soname == "libcublas.so.12" else "vendors") / soname
    found = violations(room_for_eight, str(path), pattern, alloc_failed, CUSIM_DEVICE_MEMORY=str(8 << 20))
    assert found == ["dead-handle"]


def destroy_when(when):
    cublas, stream = Library("libcublas.so.13", "cublas"), (start(), new_stream())[1]
    handle = first(cublas.Create_v2)
    if when == "in a host function":
        cu.LaunchHostFunc(stream, callback(lambda _: cublas.Destroy_v2(handle)))
        return cu.StreamSynchronize(stream)
    if when == "in a child" and os.fork():
        return os.wait()
    if when == "on another device":
        start(1)
    if when == "after a reset":
        cu.DevicePrimaryCtxReset_v2(0)
    if when == "during a capture":
        cu.StreamBeginCapture_v2(stream, RELAXED)
    assert cublas.Destroy_v2(handle) != 0
    if when == "after a reset":
        assert first(cublas.Create_v2) == handle


@pytest.mark.parametrize(
    ("when", "kind"),
    [
        ("in a host function", "host-function"),
        ("in a child", "fork"),
        ("on another device", "wrong-context"),
        ("after a reset", "dead-handle"),
        ("during a capture", "capture"),
    ],
)
def test_unsafe_destroys(when, kind):
    assert violations(destroy_when, when) == [kind]


def destroy_synchronizes():
    cudnn = Library("libcudnn.so.9", "cudnn", checked=True)
    handle = first(cudnn.Create)
    assert sim.context_was_created(0), "as the CUDA runtime does on a thread without a context"
    stream, memory, entered = new_stream(), alloc(), threading.Event()
    resume = stall(stream)
    write(stream, memory)
    sim.set_hook(b"cudnnDestroy", callback(lambda _: entered.set()), 0)
    threading.Thread(target=lambda: (entered.wait(), resume())).start()
    cudnn.Destroy(handle)
    cu.MemFree_v2(memory)


def test_destroy_synchronizes_the_device():
    assert violations(destroy_synchronizes) == []


def work_after(event):
    start()
    cublas = Library("libcublas.so.13", "cublas", checked=True)
    handle, stream, workspace = first(cublas.Create_v2), new_stream(), alloc()
    cublas.SetWorkspace_v2(handle, workspace, 4096)
    cublas.SetStream_v2(handle, stream)
    assert (sim64.handle_stream(handle), sim64.handle_workspace(handle, 0)) == (stream, 0)
    cublas.SetWorkspace_v2(handle, workspace, 4096)
    {
        "nothing": lambda: None,
        "stream replaced": lambda: (cu.StreamDestroy_v2(stream), new_stream()),
        "workspace replaced": lambda: (cu.MemFree_v2(workspace), alloc()),
        "workspace shared": lambda: write(new_stream(), workspace),
    }[event]()
    assert (sim.handle_work(handle, 0) == 0) == (event == "nothing")


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("nothing", []),
        ("stream replaced", ["dead-handle"]),
        ("workspace replaced", ["bad-access"]),
        ("workspace shared", ["race"]),
    ],
)
def test_work_needs_its_stream_and_workspace(event, expected):
    assert violations(work_after, event) == expected


def memory_handler(name, version, then):
    start()
    library, live = Library(f"lib{name}.so.{version}", name), set()

    def allocate(_, out, size, stream):
        pointer = ctypes.c_uint64.from_address(out).value = first(cu.MemAllocAsync, size, stream)
        live.add(pointer)

    def free(_, pointer, size, stream):
        live.remove(pointer)
        return attempt.MemFreeAsync(pointer, stream)

    handle, handler = first(library.Create), (ctypes.c_uint64 * 11)(1, callback(allocate, 4), callback(free, 4))
    assert library.SetDeviceMemHandler(handle, handler) == sim.handle_work(handle, 1000) == 0
    assert len(live) == 1
    if then == "free the pool":
        cu.MemFreeAsync(live.pop(), 0)
    if then == "set another":
        handler[0] = 2
        assert library.SetDeviceMemHandler(handle, handler) != 0
    library.Destroy(handle)
    assert not live


@pytest.mark.parametrize("library", [("custatevec", 1), ("cutensornet", 2)])
def test_memory_handler(library):
    assert violations(memory_handler, *library, "nothing") == []
    assert violations(memory_handler, *library, "free the pool") == ["bad-access"]
    assert violations(memory_handler, *library, "set another") == ["handler"]
