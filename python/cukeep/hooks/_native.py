"""libcukeep_hooks.so, whose functions python/hooks/hooks.h describes."""

from __future__ import annotations

import contextlib
import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p
from typing import Any

import cukeep
from cukeep import _errors, _paths

PATH = str(_paths.LIB / "libcukeep_hooks.so")
_library = ctypes.CDLL(PATH)
# NULL, CU_STREAM_LEGACY and this one are tokens, which nobody destroys.
PER_THREAD_STREAM = 2


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library))


malloc = _function("cukeep_hooks_malloc", c_void_p, c_void_p, c_size_t, c_int)
free = _function("cukeep_hooks_free", None, c_void_p, c_void_p, c_int)
_use_on = _function("cukeep_hooks_use_on", c_bool, c_void_p, c_uint64)
use_on_device = _function("cukeep_hooks_use_on_device", c_bool, c_uint64, c_uint64, c_uint64, c_uint64)
_failure = _function("cukeep_hooks_failure", c_int32, POINTER(c_char_p))
_claim_stream = _function("cukeep_hooks_claim_stream", c_uint64, c_void_p)
_keep_owner = _function("cukeep_hooks_keep_owner", c_bool, c_uint64, c_void_p, c_uint64)


def address(symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(_library, symbol))


def failure(out_of_memory: type[cukeep.Error] = cukeep.OutOfMemoryError) -> cukeep.Error:
    """The exception for this thread's latest failure in the library."""
    message = c_char_p()
    status = _failure(ctypes.byref(message))
    kind = out_of_memory if status == out_of_memory.status else _errors.BY_STATUS[status]
    return kind((message.value or b"").decode(errors="replace"))


def _keep_with(stream_id: int, owner: object) -> None:
    # Arrays outlive the interpreter's runtime, and cukeep asks after their streams. So if that runtime is down, now or
    # when the stream is released, this reference stays.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    with contextlib.suppress(cukeep.RuntimeDownError), cukeep.interpreter_runtime() as interpreter:
        if not _keep_owner(stream_id, id(owner), interpreter.id):
            raise failure()


def keep_stream(native: int, owner: object) -> None:
    """After an allocation on a stream: keeps `owner`, and so the stream, alive for as long as it has allocations."""
    if native > PER_THREAD_STREAM and (stream_id := _claim_stream(native)):
        _keep_with(stream_id, owner)


def use_on(pointer: int, device: int, native: int, owner: object) -> None:
    """Makes the free wait for a further stream, and keeps `owner` until then. A default stream is `device`'s."""
    is_default = native <= PER_THREAD_STREAM
    # After these errors the memory is never handed out again.
    over = contextlib.suppress(cukeep.ExitingError, cukeep.ForkedError, cukeep.RuntimeDownError)
    with over, cukeep.Stream.borrow(native, device if is_default else None) as stream:
        if not is_default:
            _keep_with(stream.id, owner)
        if not _use_on(pointer, stream.id):
            raise failure()
