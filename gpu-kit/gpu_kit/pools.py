"""The part that gives each allocator the same workloads, each pair in a new process, and compares PyTorch's."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator

from gpu_kit import children, torch_compare
from gpu_kit.rows import Row, from_child, from_children
from gpu_kit.workloads import MIB, WORKLOADS, most_live

LIMIT = 60
# Each makes a command from the name of a file of steps. PyTorch's times include its tensors and Python's loop.
ALLOCATORS: dict[str, Callable[[str], list[str]]] = {
    "cukeep": functools.partial(children.program, "cukeep-gpu-measure", "pool", "pool"),
    "cukeep-virtual": functools.partial(children.program, "cukeep-gpu-measure", "pool", "virtual | pool"),
    "cuMemAllocAsync": functools.partial(children.program, "cukeep-gpu-measure", "pool", "cuMemAllocAsync"),
    "torch": functools.partial(children.python, "torch_pool", "own"),
    "torch-on-cukeep": functools.partial(children.python, "torch_pool", "cukeep"),
}


def describe(live: int, report: str) -> str:
    time, reserved = map(float, report.split())
    return (
        f"{time:8.0f} ns, {reserved:11.0f} bytes reserved: {reserved / live:5.2f} times the {live / MIB:.0f} MiB live"
    )


def rows(deadline: children.Deadline) -> Iterator[Row]:
    workloads = {name: list(make()) for name, make in WORKLOADS.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, steps in workloads.items():
            with open(f"{folder}/{name}", "w") as file:
                file.writelines(f"{slot} {size}\n" for slot, size in steps)
        # By allocator, so that a slow import of PyTorch cannot use up the time of the others.
        for allocator, command in ALLOCATORS.items():
            for name, steps in workloads.items():
                text = functools.partial(describe, most_live(steps))
                yield from_child(f"{name}-{allocator}", command(f"{folder}/{name}"), LIMIT, deadline, "measured", text)
    compare = functools.partial(children.python, "torch_compare")
    yield from from_children(
        list(torch_compare.ROWS), lambda rest: compare(*rest), 2 * LIMIT, deadline, "measured", str
    )
