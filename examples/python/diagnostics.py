"""Closes a pool on CUDA device 0 and gets no memory back, then finds out why. Writes snapshot.json."""

import json
from pathlib import Path

import cukeep

pool = cukeep.PoolAllocator(cukeep.Allocator(0), initial="256MiB")
pool.label = "scratch"
history: list[cukeep.Buffer] = []


def step() -> None:
    buffer = cukeep.Buffer("128KiB", allocator=pool)
    buffer.label = "activations"
    history.append(buffer)


try:
    with cukeep.assert_no_leaks():
        for _ in range(1000):
            step()
except AssertionError as error:
    print(error)

pool.close()  # and the 256 MiB do not come back
print(cukeep.why_alive(pool))
Path("snapshot.json").write_text(json.dumps(cukeep.snapshot()))
