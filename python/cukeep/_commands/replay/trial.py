"""One description's run, on the driver and the loop that python/replay/replay.h describes.

The allocators are the library's own, on their CUDA code path. Rows run in the log's order on one thread, so all
per-thread streams are one. Whatever a row gives back is freed before the driver's next allocation, which makes the
figures the same on a busy machine. For `virtual`, each mapped piece counts as one allocation. Each upstream free asks
every stream about captures, so thousands of streams make `plain` slow.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
from array import array
from ctypes import POINTER, c_int32, c_size_t, c_uint64, c_void_p
from typing import Any

import cukeep
from cukeep import _errors, _paths
from cukeep._commands.console import Refusal, in_units, visible
from cukeep._commands.replay.ledger import PLACE, SIZE, WORDS, Ledger
from cukeep.ctypes import cukeep_allocator, cukeep_last_error

NO_LIMIT = (1 << 64) - 1
# A path is the only free text in a description, and only `logging` takes one. So these need no parser.
UNSUITABLE = {
    "logging": "would replace a file, perhaps the log itself; leave that layer out, since it changes no footprint",
    "driver[-_]pool": "cannot be replayed, because that pool is inside NVIDIA's driver",
}


class Account(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64)
        for name in ("capacity", "on_device", "reserved", "peak", "recent_peak", "allocations", "frees", "nanoseconds")
    )


@functools.cache
def driver() -> ctypes.CDLL:
    """Loads what takes the name libcuda.so.1 in this process."""
    library = ctypes.CDLL(str(_paths.LIB / "cukeep_replay.so"))
    if not hasattr(ctypes.CDLL("libcuda.so.1"), "cukeep_replay_open"):
        raise Refusal("a CUDA driver is loaded already, and a replay must not reach it; take it out of LD_PRELOAD")
    library.cukeep_replay_open.argtypes = [c_uint64]
    library.cukeep_replay_open.restype = POINTER(Account)
    buffers: list[Any] = [c_void_p, c_void_p, c_void_p, c_size_t, c_void_p]
    library.cukeep_replay_run.argtypes = [POINTER(Account), cukeep_allocator, *buffers, POINTER(c_size_t)]
    library.cukeep_replay_run.restype = c_int32
    return library


def address(words: array[int]) -> int:
    return words.buffer_info()[0]


def check(description: str, memory: int | None) -> None:
    for pattern, complaint in UNSUITABLE.items():
        if found := re.search(pattern, description, re.IGNORECASE):
            raise Refusal(f'{found[0]} in "{visible(description, 200)}" {complaint}')
    if "%" in description and memory is None:
        raise Refusal(f'"{visible(description, 200)}" has a percentage; give the device\'s size with --memory')


class Trial:
    def __init__(self, description: str, device: int, memory: int | None) -> None:
        check(description, memory)
        self.name = visible(description)
        self.account = driver().cukeep_replay_open(memory or NO_LIMIT).contents
        # Where and why it ran out of memory.
        self.failure = ""
        self._device = device
        self._streams: list[cukeep.Stream] = []
        self._stream_ids, self._slots = array("Q"), array("Q")
        try:
            self._allocator = cukeep.Allocator.from_description(description, device)
        except cukeep.OutOfMemoryError as error:
            self.failure = f"before the first row: {cause(error)}"
        except (cukeep.Error, UnicodeError) as error:
            raise Refusal(cause(error)) from None

    def run(self, steps: array[int], ledger: Ledger) -> array[int]:
        """Returns the footprint at each step that it could take."""
        if self.failure:
            return array("Q")
        self._keep_up_with(ledger)
        count, taken = len(steps) // WORDS, c_size_t()
        footprints = array("Q", bytes(8 * count))
        buffers = address(self._stream_ids), address(self._slots), address(steps), count, address(footprints)
        status = driver().cukeep_replay_run(self.account, cukeep_allocator(self._allocator.id), *buffers, taken)
        if status:
            error = _errors.BY_STATUS[status](cukeep_last_error().decode(errors="replace"))
            place, size = (steps[taken.value * WORDS + word] for word in (PLACE, SIZE))
            where = f"at {ledger.recording.unit} {place}"
            if not isinstance(error, cukeep.OutOfMemoryError):
                raise Refusal(f'"{self.name}" failed {where}: {cause(error)}')
            self.failure = f"{where}, which asks for {in_units(size)}: {cause(error)}"
        return footprints[: taken.value]

    def _keep_up_with(self, ledger: Ledger) -> None:
        self._slots.extend(itertools.repeat(0, ledger.slots - len(self._slots)))
        for native in itertools.islice(ledger.streams, len(self._stream_ids), None):
            if native:
                self._streams.append(cukeep.Stream(self._device))
            self._stream_ids.append(self._streams[-1].id if native else 0)


def cause(error: Exception) -> str:
    """The message without the C function's name, which the user did not call."""
    return re.sub(r"^cukeep_\w+: ", "", str(error))
