"""PyTorch's CUDA tensors get their memory from each device's default allocator."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import warnings
import weakref
from typing import Any

import torch

import cukeep
from cukeep.hooks import _native, _torch

_allocator: object = None


def _enable_pluggable() -> object:
    allocator = torch.cuda.memory.CUDAPluggableAllocator(_native.PATH, "cukeep_torch_malloc", "cukeep_torch_free")
    # Without this one, Tensor.record_stream silently does nothing.
    allocator.allocator().set_record_stream_fn(_native.address("cukeep_torch_record_stream"))
    allocator.allocator().set_reset_fn(_native.address("cukeep_torch_empty_cache"))
    torch.cuda.memory.change_current_allocator(allocator)
    return allocator


def _begin_captures_under_a_hold() -> None:
    """cukeep keeps releases out of a capture that it sees. Only a hold also waits for a release that is running."""
    begin, end = torch.cuda.CUDAGraph.capture_begin, torch.cuda.CUDAGraph.capture_end
    # A capture on an ExternalStream is not seen, so its hold lasts until it ends or its graph dies.
    holds: weakref.WeakKeyDictionary[object, contextlib.ExitStack[Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(begin)
    def capture_begin(graph: object, *arguments: Any, **keywords: Any) -> None:
        with contextlib.ExitStack() as hold:
            # A release that outlasts the wait may well have nothing to do with CUDA.
            with contextlib.suppress(cukeep.BusyError):
                hold.enter_context(cukeep.Hold())
            begin(graph, *arguments, **keywords)
            stream = torch.cuda.current_stream()
            if stream.stream_id == stream.cuda_stream:
                holds[graph] = hold.pop_all()

    @functools.wraps(end)
    def capture_end(graph: object) -> None:
        with holds.pop(graph, contextlib.ExitStack()):
            end(graph)

    torch.cuda.CUDAGraph.capture_begin, torch.cuda.CUDAGraph.capture_end = capture_begin, capture_end


def enable() -> None:
    """Raises RuntimeError unless it comes before PyTorch's first use of CUDA. Calling it again does nothing.

    The first call with each PyTorch compiles an allocator, which takes some seconds. If that fails, there is a
    RuntimeWarning, and a simpler hook takes over.
    """
    global _allocator
    if _allocator is not None:
        return
    try:
        library = ctypes.CDLL(str(_torch.library()))
    except (_torch.BuildError, OSError) as error:
        _allocator = _enable_pluggable()
        warnings.warn(
            f"cukeep could not build its allocator for PyTorch {torch.__version__} ({error}). Tensors still come from "
            "cukeep, but memory statistics, snapshots, torch.OutOfMemoryError, memory fractions, MemPool and CUDA "
            "graphs that allocate do not work. It needs PyTorch 2.11 and a C++17 compiler, as c++ or in CXX.",
            RuntimeWarning,
            stacklevel=2,
        )
        return
    library.cukeep_torch_install.restype = ctypes.c_bool
    if not library.cukeep_torch_install():
        raise RuntimeError("cukeep's hook must be enabled before PyTorch's first use of CUDA")
    _begin_captures_under_a_hold()
    _allocator = library
