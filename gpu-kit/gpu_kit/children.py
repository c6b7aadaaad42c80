"""Runs the kit's programs, each in a process group of its own and for a limited time."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

KIT = Path(__file__).resolve().parents[1]
PACKAGE = KIT / "cukeep"
MAX_OUTPUT = 1 << 20
# Each of these would change what is tried or measured.
UNSET = (
    *("CUKEEP_ALLOCATOR", "CUKEEP_DIAGNOSTICS", "CUKEEP_WAIT_LIMIT_MS", "CUDA_LAUNCH_BLOCKING", "PYTHONOPTIMIZE"),
    *("NUMBA_CUDA_MEMORY_MANAGER", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
)


@dataclass
class Deadline:
    """The end of the whole run, and the earlier end of the part that is running."""

    whole: float
    part: float = float("inf")

    def left(self) -> float:
        return min(self.whole, self.part) - time.monotonic()

    def begin_part(self, share: float) -> None:
        """Gives the next part this share of the time that is left."""
        now = time.monotonic()
        self.part = now + (self.whole - now) * share


@dataclass
class Outcome:
    status: int | None  # None if it was stopped; negative for a signal
    seconds: float
    lines: list[str]  # of stdout and stderr

    def ending(self) -> str:
        if self.status is None:
            return f"stopped after {self.seconds:.0f} s"
        return f"died: {signal.strsignal(-self.status)}" if self.status < 0 else f"exited with {self.status}"


def python(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"gpu_kit.{module}", *arguments]


def program(name: str, *arguments: str) -> list[str]:
    return [str(PACKAGE / "bin" / name), *arguments]


def environment() -> dict[str, str]:
    settings = {name: value for name, value in os.environ.items() if name not in UNSET}
    for name, ours in {"PYTHONPATH": KIT, "LD_LIBRARY_PATH": PACKAGE / "lib"}.items():
        settings[name] = os.pathsep.join(filter(None, [str(ours), settings.get(name)]))
    # The driver starts up each visible card in each child, and no row uses more than two.
    settings["CUDA_VISIBLE_DEVICES"] = ",".join(settings.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:2])
    return settings | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONFAULTHANDLER": "1"}


@contextlib.contextmanager
def started(command: Sequence[str], output: int) -> Iterator[subprocess.Popen[bytes]]:
    """A child that is killed at the block's end, with its own children. Its stdin ends when this process does."""
    child = subprocess.Popen(
        command, env=environment(), stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
    )
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        # A process that is stuck inside the kernel's driver outlives even that signal.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(2)


def run(command: Sequence[str], limit: float, deadline: Deadline) -> Outcome:
    start = time.monotonic()
    # Unlike a pipe, a file never makes either side wait.
    with tempfile.TemporaryFile() as output:
        with started(command, output.fileno()) as child:
            while (status := child.poll()) is None and time.monotonic() < start + limit and deadline.left() > 0:
                time.sleep(0.01)
        text = os.pread(output.fileno(), MAX_OUTPUT, 0).decode(errors="replace")
    return Outcome(status, time.monotonic() - start, [line for line in text.splitlines() if line.strip()])
