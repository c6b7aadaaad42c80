"""A ctypes binding of cuBLAS, with a handle, its workspace, device arrays and a captured graph, and no __del__."""

from __future__ import annotations

import ctypes
from array import array
from ctypes import byref, c_uint64, c_void_p

import cukeep

cuda = ctypes.CDLL("libcuda.so.1")
cublas = ctypes.CDLL("libcublas.so.13")


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")


class Blas:
    def __init__(self, stream: cukeep.Stream) -> None:
        self.handle = cukeep.Handle("cublas", device=0)
        self.handle.set_stream(stream)
        self.handle.set_workspace(cukeep.Buffer("4MiB", stream=stream))

    def copy(self, x: cukeep.Buffer, y: cukeep.Buffer) -> None:
        check(cublas.cublasScopy_v2(self.handle, x.size // 4, c_void_p(x.data), 1, c_void_p(y.data), 1))


def capture_copy(blas: Blas, x: cukeep.Buffer, y: cukeep.Buffer, stream: cukeep.Stream) -> cukeep.Handle:
    graph, instance = c_void_p(), c_void_p()
    with cukeep.Hold():
        check(cuda.cuStreamBeginCapture_v2(stream, 0))
    for older in (blas.handle, x, y):
        older.use_on(stream)
    blas.copy(x, y)
    check(cuda.cuStreamEndCapture(stream, byref(graph)))

    runtime = cukeep.device_runtime(0)
    with cukeep.adopt(graph, cuda.cuGraphDestroy, runtime=runtime):
        check(cuda.cuGraphInstantiateWithFlags(byref(instance), graph, c_uint64(0)))
    return cukeep.adopt(instance, cuda.cuGraphExecDestroy, runtime=runtime)


def round_trip(value: float) -> float:
    stream = cukeep.Stream(0, non_blocking=True)
    x, y = cukeep.Buffer(4, stream=stream), cukeep.Buffer(4, stream=stream)
    graph = capture_copy(Blas(stream), x, y, stream)  # only the graph keeps the handle and its workspace
    result = array("f", [0])
    stream.copy(x, array("f", [value]))
    check(cuda.cuGraphLaunch(graph, stream))
    stream.copy(result, y)
    stream.synchronize()
    return result[0]


# The binding's own driver calls need a current context, as they do without cukeep.
context = c_void_p()
check(cuda.cuInit(0))
check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
check(cuda.cuCtxSetCurrent(context))

cukeep.device_set_allocator(0, cukeep.Allocator.from_description("virtual | pool(maximum=8GiB)"))
values = [float(value) for value in range(200)]
assert [round_trip(value) for value in values] == values
print(len(values), "graphs ran")
