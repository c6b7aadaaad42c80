"""A ctypes binding that owns its pointers. mistakes.py breaks it; after.py is the same on cukeep."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
lib = ctypes.CDLL("libcustatevec.so.1")


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")


class Backend:
    def __init__(self) -> None:
        self.handle = c_void_p()
        check(lib.custatevecCreate(byref(self.handle)))

    def __del__(self) -> None:
        lib.custatevecDestroy(self.handle)


class Stream:
    def __init__(self) -> None:
        self.native = c_void_p()
        check(cuda.cuStreamCreate(byref(self.native), 0))

    def __del__(self) -> None:
        cuda.cuStreamDestroy_v2(self.native)


class Workspace:
    def __init__(self, stream: Stream, size: int) -> None:
        self.stream, self.pointer = stream, c_void_p()
        check(cuda.cuMemAllocAsync(byref(self.pointer), c_size_t(size), stream.native))

    def __del__(self) -> None:
        cuda.cuMemFreeAsync(self.pointer, self.stream.native)
