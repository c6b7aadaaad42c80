"""The part of the GPU check that needs Python: each hook with its real framework, in a process of its own."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import itertools
import operator
import os
import pickle
import subprocess
import sys
import threading
import time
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
    tensor = torch.ones(MIB, dtype=torch.uint8).cuda()
    expect(in_use() == MIB, "the pool would hold the tensor")
    expect(tensor.cpu().sum().item() == MIB, "the tensor would be all ones")
    expect_out_of_memory(lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"))
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(2_000_000_000)
    tensor.record_stream(side)
    del tensor
    expect(in_use() >= MIB or side.query(), "record_stream would hold the memory back")
    cukeep.flush()
    torch.cuda.empty_cache()
    cukeep.flush()
    expect(cukeep.device_get_allocator(0).get_pool_usage().reserved == 0, "empty_cache would trim the pool")


def expect_cupys_error(cupy: Any) -> None:
    try:
        cupy.empty(128 * MIB, "uint8")
    except cukeep.OutOfMemoryError as error:
        for each in (error, pickle.loads(pickle.dumps(error))):
            is_cupys = isinstance(each, cupy.cuda.memory.OutOfMemoryError) and "out of memory" in str(each)
            expect(is_cupys, f"the error would be CuPy's too, also after pickling, not {each!r}")
    else:
        sys.exit("an allocation beyond the pool's maximum did not raise")


def expect_cupys_alignment(cupy: Any) -> None:
    kept = []
    for size in (1, 256, 700, 5000, 300_001):
        contents = importlib.import_module("numpy").full(size, size % 251, "uint8")
        # Another user's block of 256 bytes leaves the next one misaligned.
        kept.append((cukeep.Buffer(256), cupy.asarray(contents), contents))
    for _, array, contents in kept:
        expect(array.data.ptr % 512 == 0, f"{contents.size} bytes would be aligned to 512, not at {array.data.ptr:#x}")
        expect((array.get() == contents).all(), f"an aligned array of {contents.size} bytes would keep its contents")


def expect_cupy_to_allocate_without_the_gil(cupy: Any) -> None:
    with cukeep.Stream(non_blocking=True) as stream, cukeep.Buffer(48 * MIB) as most_of_the_pool:
        most_of_the_pool.use_on(stream)
        stream.enqueue(lambda: time.sleep(0.3))
    try:
        cupy.empty(48 * MIB, "uint8")
    except MemoryError as error:
        expect(False, f"a host function would get the GIL while an allocation waits for it, but: {error}")


def expect_cupy_to_free_without_the_gil(cupy: Any) -> None:
    ticks, is_done = itertools.count(), threading.Event()

    def tick() -> None:
        while not is_done.is_set():
            next(ticks)

    sys.setswitchinterval(1e-5)
    threading.Thread(target=tick, daemon=True).start()
    for _ in range(50):
        arrays = [cupy.empty(1, "uint8") for _ in range(200)]
        # No bytecode runs between these three calls, so only a free can let the other thread in.
        before, _, after = map(operator.methodcaller("__call__"), [ticks.__next__, arrays.clear, ticks.__next__])
        if after > before + 1:
            break
    is_done.set()
    expect(after > before + 1, "a free would give up the GIL, but no other thread ran during 10,000 of them")


def check_cupy() -> None:
    cupy = enabled("cupy", "cupy")
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.asarray(importlib.import_module("numpy").full(MIB, 7, "uint8"))
        expect(array.get().tobytes() == b"\7" * MIB, "the array would keep its contents")
    # The stream has no other owner now, and the free must still find it.
    expect(settled() == MIB, f"the pool would hold the array's {MIB} bytes, not {in_use()}")
    del array
    for step in (
        expect_cupys_error,
        expect_cupys_alignment,
        expect_cupy_to_allocate_without_the_gil,
        expect_cupy_to_free_without_the_gil,
    ):
        step(cupy)
        expect(settled() == 0, f"the memory would go back to the pool after {step.__name__}, not keep {in_use()} bytes")


def expect_numbas_free_to_wait_alone(cuda: Any, non_blocking: bool) -> None:
    """While one stream is busy, a dropped array's memory is held back, and Numba's other streams go on."""
    kind = "a busy non-blocking stream" if non_blocking else "a busy blocking stream"
    array, other, event = cuda.device_array(MIB, "uint8"), cuda.stream(), cuda.event(timing=False)
    latch, busy = threading.Event(), cukeep.Stream(non_blocking=non_blocking)
    busy.enqueue(lambda: latch.wait(10))
    del array
    with contextlib.suppress(cukeep.BusyError):
        cukeep.flush(0.3)
    event.record(other)
    deadline = time.monotonic() + 3
    while not (has_gone_on := event.query()) and time.monotonic() < deadline:
        time.sleep(0.01)
    held, is_busy = in_use(), not busy.query()
    latch.set()
    # An older driver has no event for a whole context, so there the free itself waits.
    version = importlib.import_module("numba.cuda.cudadrv.driver").driver.get_version()
    expect(is_busy or version < (12, 5), f"the free would not block behind {kind} on CUDA {version}, as it did")
    expect(held == MIB or not is_busy, f"{kind} would hold back the array's {MIB} bytes, not {held}")
    expect(has_gone_on, f"the free would not make another stream wait for {kind}, as it did for 3 seconds")
    expect(settled() == 0, f"the memory would go back to the pool after {kind}, not keep {in_use()} bytes")


def check_numba() -> None:
    cuda = enabled("numba", "numba.cuda")
    stream = cuda.stream()
    array = cuda.to_device(importlib.import_module("numpy").full(MIB, 7, "uint8"), stream=stream)
    stream.synchronize()
    expect(in_use() == MIB, "the pool would hold the array")
    expect(array.copy_to_host().tobytes() == b"\7" * MIB, "the array would keep its contents")
    expect_out_of_memory(lambda size: cuda.device_array(size, "uint8"))
    del array
    expect(settled() == 0, f"the memory would go back to the pool, not keep {in_use()} bytes")
    for non_blocking in (False, True):
        expect_numbas_free_to_wait_alone(cuda, non_blocking)
    expect(cukeep.get_counters().failed == 0, f"no free would fail, but: {cukeep.get_first_vendor_error()}")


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
