"""A ctypes binding of the driver's stream-ordered memory, with no __del__ and no Python in its destructor."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_size_t, c_uint64

import cukeep

cuda = ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")


class Memory(cukeep.Handle):
    @classmethod
    def allocate(cls, size: int, stream: cukeep.Stream) -> Memory:
        pointer = c_uint64()
        check(cuda.cuMemAllocAsync(byref(pointer), c_size_t(size), stream))
        free = cukeep.Destructor(cuda.cuMemFreeAsync, after=stream, check=True)
        return cls.adopt(pointer, free, runtime=cukeep.device_runtime(cukeep.CURRENT), release="inline")

    def clear(self, size: int, stream: cukeep.Stream) -> None:
        check(cuda.cuMemsetD8Async(self, 0, c_size_t(size), stream))


context = ctypes.c_void_p()
check(cuda.cuInit(0))
check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
check(cuda.cuCtxSetCurrent(context))

stream = cukeep.Stream(cukeep.CURRENT)
memory, result = Memory.allocate(8, stream), bytearray(8)
stream.copy(int(memory), b"abcdefgh")
memory.clear(2, stream)
stream.copy(result, int(memory), len(result))
stream.synchronize()
print(result)

stream.close()  # the memory keeps it for its free
del memory
print(cukeep.get_counters().failed, "releases failed")
