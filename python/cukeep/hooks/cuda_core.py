"""cuda.core's buffers get their memory from a device's default allocator.

A buffer keeps its streams alive even after Stream.close(). If it is closed on another stream than its own, the memory
waits for both. Buffers count as device memory, whatever the default allocator's source is.
"""

from __future__ import annotations

import sys
from typing import Any

import cuda.core as core

from cukeep.hooks import _native


class _Anchors(core.MemoryResource):  # type: ignore[misc]
    """Makes buffers of no memory. Such a buffer keeps its native stream alive even after Stream.close()."""

    is_device_accessible = True
    is_host_accessible = False

    def of(self, stream: Any) -> core.Buffer:
        return core.Buffer.from_handle(0, 0, mr=self, stream=stream)

    def deallocate(self, ptr: Any, size: int, *, stream: Any) -> None:
        pass


class MemoryResource(core.MemoryResource):  # type: ignore[misc]
    """The default allocator of a device, whichever that is at the time of each allocation."""

    is_device_accessible = True
    is_host_accessible = False
    is_managed = False

    def __init__(self, device: int = 0) -> None:
        self._device = device
        # deallocate is not told the allocation's own stream, which the free needs.
        self._own_streams: dict[int, int] = {}
        # A buffer may be collected after this module's globals have been cleared.
        self._is_finalizing = sys.is_finalizing

    @property
    def device_id(self) -> int:
        return self._device

    def allocate(self, size: int, *, stream: Any) -> core.Buffer:
        if not 0 <= size < 2**63:
            raise ValueError(f"{size} is not a size")
        stream = stream.stream if isinstance(stream, core.graph.GraphBuilder) else stream
        native = int(stream.handle)
        pointer = _native.malloc(native, size, self._device) or 0
        if size and not pointer:
            raise _native.failure()
        try:
            if size:
                self._own_streams[pointer] = native
                _native.keep_stream(native, _Anchors().of(stream))
            return core.Buffer.from_handle(pointer, size, mr=self, stream=stream)
        except BaseException:
            _native.free(native, pointer, self._device)
            raise

    def deallocate(self, ptr: Any, size: int, *, stream: Any) -> None:
        """The memory is not reused before both this stream and the allocation's are done with it."""
        if self._is_finalizing() or not (pointer := int(ptr)):
            return
        native, own = int(stream.handle), self._own_streams.get(pointer)
        if native != own:
            _native.use_on(pointer, self._device, native, _Anchors().of(stream))
        self._own_streams.pop(pointer, None)
        _native.free(own, pointer, self._device)


def enable(device: int | None = None) -> MemoryResource:
    """Makes Device.allocate use a MemoryResource on this device, or the current one, and returns it.

    cuda.core has one Device object for each thread, so each thread calls this.
    """
    target = core.Device(device)
    resource = target.memory_resource = MemoryResource(target.device_id)
    return resource
