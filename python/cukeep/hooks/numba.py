"""Numba's device arrays get their memory from each device's default allocator.

NUMBA_CUDA_MEMORY_MANAGER=cukeep.hooks.numba does what enable() does, for an unmodified program.

Dropping an array calls no driver. Its free begins when any thread next allocates a Numba array, calls cukeep.poll() or
cukeep.flush(), or runs out of memory; without a pool, it begins at once. It then waits behind an event for all the work
of the device. Drivers before CUDA 12.5 have no such event, so there the thread synchronizes the context.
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
    _stream: weakref.ref[cukeep.Stream] | None = None

    def initialize(self) -> None:
        pass

    def _waiting_stream(self, device: int) -> cukeep.Stream:
        """The stream on which frees wait for the device. The arrays share it, and it goes with the last of them."""
        # A shutdown of the device's runtime may have taken it.
        with contextlib.suppress(cukeep.RuntimeDownError):
            if self._stream and (stream := self._stream()) is not None and stream.native:
                return stream
        stream = cukeep.Stream.lease(device, non_blocking=True)
        self._stream = weakref.ref(stream)
        return stream

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        device = int(self.context.device.id)
        # Starts the frees of the arrays that have been dropped.
        cukeep.poll()
        with cukeep.device_get_allocator(device) as allocator, cukeep.Buffer(size, allocator=allocator) as buffer:
            stream = self._waiting_stream(device)
            with cukeep.device_runtime(device) as context:
                owner = cukeep.adopt(buffer.data, None, runtime=context)
            # Numba does not say which streams use an array.
            if not _native.use_on_device(buffer.id, allocator.id, stream.id, owner.id):
                raise _native.failure()
            pointer = CUdeviceptr(buffer.data)
        # An owner rather than a finalizer: dropping it runs no Python, and after a reset it frees nobody else's memory.
        return cuda.MemoryPointer(weakref.proxy(self.context), pointer, size, owner=(owner, stream))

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
