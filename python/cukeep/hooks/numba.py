"""Numba's device arrays get their memory from each device's default allocator.

NUMBA_CUDA_MEMORY_MANAGER=cukeep.hooks.numba does what enable() does, for an unmodified program.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

from cuda.bindings.driver import CUdeviceptr
from numba import cuda
from numba.cuda.cudadrv.driver import driver

import cukeep
from cukeep.hooks import _native


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba's external memory manager. Pinned, mapped and managed memory stay Numba's."""

    interface_version = 1

    def initialize(self) -> None:
        pass

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        device = int(self.context.device.id)
        with cukeep.device_get_allocator(device) as allocator:
            buffer = cukeep.Buffer(size, allocator=allocator)
        # Numba does not say which streams use an array. They all block on the legacy stream, and for the per-thread
        # token the free waits for an event there, so the memory is not reused before every one of them is done.
        with cukeep.Stream.borrow(_native.PER_THREAD_STREAM, device) as every_stream:
            buffer.use_on(every_stream)
        # An owner rather than a finalizer: dropping it runs no Python, and after a reset it frees nobody else's memory.
        return cuda.MemoryPointer(weakref.proxy(self.context), CUdeviceptr(buffer.data), size, owner=buffer)

    def get_memory_info(self) -> cuda.MemoryInfo:
        """The driver's figures, in which what a pool has idle is not free."""
        return cuda.MemoryInfo(*driver.cuMemGetInfo())

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        with super().defer_cleanup(), cukeep.Hold():
            yield


_numba_memory_manager = MemoryManager


def enable() -> None:
    """Applies to each device on which Numba has no context yet."""
    cuda.set_memory_manager(MemoryManager)
