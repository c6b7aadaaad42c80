"""Reads a pickle of plain data that may come from anyone.

Nothing that the pickle names is imported or called. That is not enough: ten bytes can make Python's unpickler fill
gigabytes, and nested tuples can make it crash or hash without end. So it works in a child process, whose memory and
time are limited in proportion to the bytes that it has read.
"""

from __future__ import annotations

import contextlib
import gc
import io
import marshal
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from cukeep._commands.console import Refusal, in_units, visible

MiB = 1 << 20
MAX_BYTES = 2 << 30
# What any pickle may take, and what each MiB of it adds.
BASE_MEMORY, MEMORY_PER_MIB = 64 * MiB, 32 * MiB
BASE_SECONDS, SECONDS_PER_MIB = 3, 1
TOO_LARGE = f"it is over the limit of {in_units(MAX_BYTES)} for a snapshot; record with a lower max_entries"
EXPANDS = "it expands far beyond what a snapshot of its size does, so it is damaged or no snapshot"


def is_pickle(source: io.BufferedReader) -> bool:
    """By its protocol's number. A pipe may hold only the first byte so far."""
    start = source.peek(2)[:2]
    return start.startswith(pickle.PROTO) and start[1:] < b"\t"


def summarize(source: io.BufferedReader, summary: Callable[..., Any], *arguments: int | None) -> Any:
    """Returns the plain data that `summary(content, *arguments)` gives in the child, or raises its Refusal."""
    if os.fstat(source.fileno()).st_size > MAX_BYTES:
        raise Refusal(TOO_LARGE)
    program = (
        f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; "
        f"from {summary.__module__} import {summary.__name__} as summary; serve(summary, *{arguments})"
    )
    command, pipe = [sys.executable, "-I", "-c", program, *sys.path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        assert child.stdin
        # The child closes its end when it has seen enough.
        with contextlib.suppress(BrokenPipeError):
            shutil.copyfileobj(source, child.stdin)
        output, errors = child.communicate()
    if child.returncode == -signal.SIGXCPU:
        raise Refusal(f"{EXPANDS} (reading it ran out of time)")
    if child.returncode == -signal.SIGKILL:
        raise Refusal("its reader was killed, perhaps for lack of memory; record with a lower max_entries")
    if child.returncode < 0:
        raise Refusal(f"it is damaged, and crashed Python's unpickler ({signal.strsignal(-child.returncode)})")
    if child.returncode:
        raise Refusal(visible(errors.decode(errors="replace").strip().rpartition("\n")[2]))
    return marshal.loads(output)


class Meter(io.RawIOBase):
    """Standard input, each piece of which raises this process's limits, up to those that it started with."""

    def __init__(self) -> None:
        self._count = 0
        # False once a limit that it started with is the lower one.
        self._has_its_share = True
        self._mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        self._inherited = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_CPU)}

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.readv(0, [buffer])
        self._count += count
        if self._count > MAX_BYTES:
            raise Refusal(TOO_LARGE)
        memory = self._mapped + BASE_MEMORY + MEMORY_PER_MIB * self._count // MiB
        self._has_its_share = self._limit(resource.RLIMIT_AS, memory)
        self._limit(resource.RLIMIT_CPU, BASE_SECONDS + SECONDS_PER_MIB * self._count // MiB)
        return count

    def _limit(self, kind: int, wanted: int) -> bool:
        soft, hard = self._inherited[kind]
        is_allowed = soft == resource.RLIM_INFINITY or wanted <= soft
        resource.setrlimit(kind, (wanted if is_allowed else soft, hard))
        return is_allowed

    def out_of_memory(self) -> str:
        if self._has_its_share:
            return f"{EXPANDS} (reading it ran out of memory)"
        return "it needs more memory than this process may have; raise its limit, or record with a lower max_entries"


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        named = visible(f"{module}.{name}", 80)
        raise Refusal(f"it names {named}, which is not loaded; a PyTorch memory snapshot holds only plain data")


def load(stream: io.BufferedReader) -> object:
    try:
        content = PlainUnpickler(stream).load()
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # The unpickler documents no list of what bad input makes it raise.
        cause = visible(str(error), 200)
        raise Refusal(f"it is cut off or damaged ({cause}); copy it again in binary, once it is written") from None
    if stream.read(4096).strip():
        raise Refusal("it goes on after its first pickle; give each snapshot its own file, with _dump_snapshot")
    return content


def serve(summary: Callable[..., Any], *arguments: int | None) -> NoReturn:
    """The child. A refusal is the last line of its standard error."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()
    meter = Meter()
    try:
        content = load(io.BufferedReader(meter, MiB))
        os.close(0)
        with open(1, "wb") as output:
            marshal.dump(summary(content, *arguments), output)
        # Freeing the content would take a good part of the time that reading it did.
        os._exit(0)
    except Refusal as refusal:
        complaint = str(refusal)
    except MemoryError:
        complaint = meter.out_of_memory()
    os.write(2, f"\n{complaint}".encode())
    os._exit(1)
