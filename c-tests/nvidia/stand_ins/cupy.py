"""As much of CuPy as the GPU kit uses. An array has memory from the hook, and keeps its contents on the host."""

from ctypes import PYFUNCTYPE, c_int, c_size_t, c_void_p
from types import SimpleNamespace

import cukeep

state = SimpleNamespace(allocate=None, stream=SimpleNamespace(ptr=0))


class OutOfMemoryError(MemoryError):
    pass


class Stream:
    def __init__(self, non_blocking):
        self.owner = cukeep.Stream(non_blocking=non_blocking)
        self.ptr = self.owner.native

    def __enter__(self):
        self.outer, state.stream = state.stream, self

    def __exit__(self, *_):
        state.stream = self.outer


class CFunctionAllocator:
    def __init__(self, parameter, malloc, free, owner):
        self.parameter, self.ptr = parameter, 0
        self.allocate = PYFUNCTYPE(c_void_p, c_void_p, c_size_t, c_int)(malloc)
        self.free = PYFUNCTYPE(None, c_void_p, c_void_p, c_int)(free)

    def malloc(self, size):
        """The hook makes one of these for each allocation, so it can be its own memory."""
        self.ptr = self.allocate(self.parameter, size, 0) or 0
        return self

    def __del__(self):
        self.free(self.parameter, self.ptr, 0)


def empty(size, dtype):
    return state.allocate(size)


def asarray(array):
    return SimpleNamespace(data=state.allocate(array.nbytes), get=array.copy)


cuda = SimpleNamespace(
    Stream=Stream,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    CFunctionAllocator=CFunctionAllocator,
    get_current_stream=lambda: state.stream,
    set_allocator=lambda function: setattr(state, "allocate", function),
)
