"""Runs a scenario against the simulated driver in a child process, and gives it a thin ctypes view of the driver."""

import ctypes
import functools
import inspect
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

STREAM, EVENT, DEVICE_MEMORY, PINNED_MEMORY, MANAGED_MEMORY, POOL_MEMORY, POOL, GRAPH, GRAPH_EXEC, MODULE, HANDLE = (
    range(11)
)
ALL = -1
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
LEGACY, PER_THREAD = 1, 2
NOT_READY = 600


def sim_folder() -> Path:
    return Path(os.environ.get("CUKEEP_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve() / "sim"


def violations(scenario: Callable[..., None], *arguments: object, **environment: str) -> list[str]:
    """The kinds of violation that the scenario causes. It must exit with 0 and print nothing else to stderr.

    Only the scenario's own source reaches the child, where this module's names are its globals.
    """
    source = f"from simtest import *\n{inspect.getsource(scenario)}\n{scenario.__name__}(*{arguments!r})"
    paths = {"LD_LIBRARY_PATH": f"{sim_folder()}:{sim_folder() / 'vendors'}", "PYTHONPATH": str(Path(__file__).parent)}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CUSIM_", "PYTHONOPT"))}
    child = subprocess.run(
        [sys.executable, "-c", source], env=inherited | paths | environment, capture_output=True, text=True, timeout=60
    )
    kinds = re.findall(r"^cusim: violation: ([a-z-]+): .+$", child.stderr, re.MULTILINE)
    assert child.returncode == 0 and len(kinds) == len(child.stderr.splitlines()), f"{child.stderr}\n{source}"
    return kinds


@functools.cache
def load(soname: str) -> ctypes.CDLL:
    return ctypes.CDLL(soname)


class Library:
    """Calls functions by name, passing every integer as 64 bits. With `checked`, the result must be 0."""

    def __init__(self, soname: str, prefix: str = "", *, checked: bool = False, result: Any = ctypes.c_int) -> None:
        self._soname, self._prefix, self._checked, self._result = soname, prefix, checked, result

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        function = load(self._soname)[self._prefix + name]
        function.restype = self._result

        def call(*arguments: Any) -> Any:
            result = function(*(ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments))
            assert not self._checked or result == 0, f"{name} returned {result}"
            return result

        setattr(self, name, call)
        return call


cu = Library("libcuda.so.1", "cu", checked=True)
attempt = Library("libcuda.so.1", "cu")
sim = Library("libcuda.so.1", "cusim_")
sim64 = Library("libcuda.so.1", "cusim_", result=ctypes.c_uint64)
sim_text = Library("libcuda.so.1", "cusim_", result=ctypes.c_char_p)


def first(function: Callable[..., Any], *arguments: Any) -> int:
    """The output of a function whose first parameter receives it."""
    out = ctypes.c_uint64()
    assert function(ctypes.byref(out), *arguments) == 0
    return out.value


def last(function: Callable[..., Any], *arguments: Any) -> int:
    """The output of a function whose last parameter receives it."""
    return first(lambda out: function(*arguments, out))


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def start(device: int = 0) -> int:
    """Makes the device's primary context current, and returns it."""
    cu.Init(0)
    context = first(cu.DevicePrimaryCtxRetain, device)
    cu.CtxSetCurrent(context)
    return context


def new_stream(*, blocking: bool = False) -> int:
    return first(cu.StreamCreate, 0 if blocking else 1)


def alloc(size: int = 4096) -> int:
    return first(cu.MemAlloc_v2, size)


def recorded(stream: int) -> int:
    event = first(cu.EventCreate, 0)
    cu.EventRecord(event, stream)
    return event


def write(stream: int, pointer: int, size: int = 256) -> int:
    return int(sim.touch(stream, pointer, size, 1))


def read(stream: int, pointer: int, size: int = 256) -> int:
    return int(sim.touch(stream, pointer, size, 0))


_callbacks: list[object] = []


def callback(function: Callable[..., int | None], parameters: int = 1) -> int:
    """The address of a C function that takes so many 64-bit parameters and calls `function` with them."""
    native = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * parameters)(lambda *given: function(*given) or 0)
    _callbacks.append(native)
    return address(native)


def stall(stream: int) -> Callable[[], None]:
    """Blocks the stream in a host function until the result is called."""
    latch = threading.Event()
    cu.LaunchHostFunc(stream, callback(lambda _: latch.wait()))
    return latch.set


def on_thread(function: Callable[[], object]) -> None:
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
