"""The part of the GPU check that needs Python: each hook with its real framework, in a process of its own."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import cukeep

MIB = 1 << 20
ALLOCATOR = "pool(maximum=64MiB)"
TIME_LIMIT = 120
SKIPPED = 77


def expect(is_true: object, belief: str) -> None:
    if not is_true:
        sys.exit(f"expected that {belief}")


def in_use() -> int:
    return cukeep.device_get_allocator(0).get_pool_usage().in_use


def settled() -> int:
    gc.collect()
    cukeep.flush()
    return in_use()


def expect_out_of_memory(allocate: Callable[[int], object]) -> None:
    try:
        allocate(128 * MIB)
    except RuntimeError as error:
        expect("out of memory" in str(error), f"the error would be out of memory, not: {error}")
    else:
        sys.exit("an allocation beyond the pool's maximum did not raise")


def enabled(hook: str, framework: str) -> Any:
    importlib.import_module(f"cukeep.hooks.{hook}").enable()
    return importlib.import_module(framework)


def check_torch() -> None:
    torch = importlib.import_module("torch")
    if torch.version.cuda is None:
        print("this PyTorch was built without CUDA", file=sys.stderr)
        sys.exit(SKIPPED)
    enabled("torch", "torch")
    tensor = torch.ones(MIB, dtype=torch.uint8, device="cuda")
    expect(in_use() == MIB, "the pool would hold the tensor")
    expect(tensor.sum().item() == MIB, "the tensor would be all ones")
    expect_out_of_memory(lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"))
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(2_000_000_000)
    tensor.record_stream(side)
    del tensor
    expect(in_use() >= MIB or side.query(), "record_stream would hold the memory back")
    expect(settled() == 0, "the memory would go back to the pool")
    torch.cuda.empty_cache()
    cukeep.flush()
    expect(cukeep.device_get_allocator(0).get_pool_usage().reserved == 0, "empty_cache would trim the pool")


def check_cupy() -> None:
    cupy = enabled("cupy", "cupy")
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.asarray(importlib.import_module("numpy").full(MIB, 7, "uint8"))
        expect(array.get().tobytes() == b"\7" * MIB, "the array would keep its contents")
    # The stream has no other owner now, and the free must still find it.
    expect(settled() == MIB, "the pool would hold the array")
    expect_out_of_memory(lambda size: cupy.empty(size, "uint8"))
    del array
    expect(settled() == 0, "the memory would go back to the pool")


def check_numba() -> None:
    cuda = enabled("numba", "numba.cuda")
    stream = cuda.stream()
    array = cuda.to_device(importlib.import_module("numpy").full(MIB, 7, "uint8"), stream=stream)
    stream.synchronize()
    expect(in_use() == MIB, "the pool would hold the array")
    expect(array.copy_to_host().tobytes() == b"\7" * MIB, "the array would keep its contents")
    expect_out_of_memory(lambda size: cuda.device_array(size, "uint8"))
    del array
    expect(settled() == 0, "the memory would go back to the pool")


def check_cuda_core() -> None:
    device = enabled("cuda_core", "cuda.core").Device()
    device.set_current()
    stream = device.create_stream()
    buffer = device.allocate(MIB, stream=stream)
    buffer.fill(7, stream=stream)
    expect(in_use() == MIB, "the pool would hold the buffer")
    expect_out_of_memory(lambda size: device.allocate(size, stream=stream))
    stream.close()
    buffer.close()
    expect(settled() == 0, "the memory would go back to the pool")


# Each with the module that it needs.
CHECKS = {
    "hooks-torch": ("torch", check_torch),
    "hooks-cupy": ("cupy", check_cupy),
    "hooks-numba": ("numba_cuda", check_numba),
    "hooks-cuda_core": ("cuda.core", check_cuda_core),
}


def selected(prefixes: list[str]) -> list[str]:
    return [name for name in CHECKS if not prefixes or name.startswith(tuple(prefixes))]


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def outcome(name: str) -> str:
    """It begins with "passed", "skipped" or "FAILED"."""
    if not is_installed(CHECKS[name][0]):
        return f"skipped: {CHECKS[name][0]} is not installed"
    command, environment = [sys.executable, "-m", __name__, name], os.environ | {"CUKEEP_ALLOCATOR": ALLOCATOR}
    try:
        child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        return f"FAILED: it did not end within {TIME_LIMIT} seconds"
    last_words = child.stderr.strip().rpartition("\n")[2]
    if child.returncode == SKIPPED:
        return f"skipped: {last_words}"
    return "passed" if child.returncode == 0 else f"FAILED with status {child.returncode}: {last_words}"


if __name__ == "__main__":
    CHECKS[sys.argv[1]][1]()
    cukeep.device_check(0)
    expect(cukeep.get_counters().failed == 0, "no release would fail")
