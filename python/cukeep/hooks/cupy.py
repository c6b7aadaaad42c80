"""CuPy's arrays get their memory from each device's default allocator.

- An array is freed in the order of the stream that was current at its allocation, and keeps that stream alive. Its
  block may then go to another stream, so keep an array alive while a second stream uses it.
- When memory runs out, the hook collects garbage and tries again, as CuPy's pool does.
- Arrays are aligned to 512 bytes, which textures need. A request whose block is misaligned is repeated with 256 more
  bytes, and a log then shows both.
- An allocation and a free give up the GIL. Beside a busy thread, each can take a switch interval to get it back.
- To use the hook for one block of code only, give `allocate` to cupy.cuda.using_allocator.
"""

from __future__ import annotations

import gc

import cupy

import cukeep
from cukeep.hooks import _native

_MALLOC, _FREE = _native.address("cukeep_cupy_malloc"), _native.address("cukeep_cupy_free")
# A program's tests may put a stand-in in CuPy's place, which need not have the class.
_CuPyError = cupy.cuda.memory.OutOfMemoryError if hasattr(cupy.cuda, "memory") else MemoryError


class OutOfMemoryError(cukeep.OutOfMemoryError, _CuPyError):  # type: ignore[misc, valid-type]
    """Both cukeep's error and CuPy's, with cukeep's message."""

    # CuPy's take three numbers, from which they make a message of their own.
    __init__ = BaseException.__init__
    __reduce__ = BaseException.__reduce__


def _allocate(size: int) -> cupy.cuda.MemoryPointer:
    stream = cupy.cuda.get_current_stream()
    # CuPy's C hook is told no stream, so each allocation has a hook of its own, whose parameter is the stream.
    memory = cupy.cuda.CFunctionAllocator(stream.ptr, _MALLOC, _FREE, None).malloc(size)
    # CuPy would make an array at NULL.
    if size and not memory.ptr:
        raise _native.failure(OutOfMemoryError)
    if size:
        _native.keep_stream(stream.ptr, stream)
    return memory


def allocate(size: int) -> cupy.cuda.MemoryPointer:
    """An allocator for CuPy. The memory is freed in the order of the stream that is current now, and no Python runs."""
    try:
        return _allocate(size)
    except OutOfMemoryError:
        # CuPy's own pool also looks for arrays in reference cycles before it gives up.
        if not gc.collect():
            raise
    return _allocate(size)


def enable() -> None:
    cupy.cuda.set_allocator(allocate)
