"""PyTorch's CUDA tensors get their memory from each device's default allocator."""

from __future__ import annotations

import torch

from cukeep.hooks import _native

_allocator = None


def enable() -> None:
    """PyTorch raises unless this comes before its first use of CUDA. Calling it again does nothing."""
    global _allocator
    if _allocator is not None:
        return
    allocator = torch.cuda.memory.CUDAPluggableAllocator(_native.PATH, "cukeep_torch_malloc", "cukeep_torch_free")
    # Without this one, Tensor.record_stream silently does nothing.
    allocator.allocator().set_record_stream_fn(_native.address("cukeep_torch_record_stream"))
    allocator.allocator().set_reset_fn(_native.address("cukeep_torch_empty_cache"))
    torch.cuda.memory.change_current_allocator(allocator)
    _allocator = allocator
