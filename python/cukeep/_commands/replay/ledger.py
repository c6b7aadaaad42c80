"""Pairs each free of a recording with its allocation, and makes batches of steps for the native loop."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterator

from cukeep._commands.replay.cells import ALLOCATE, FREE
from cukeep._commands.replay.recording import Recording

BATCH = 16384
# The words of a Step in python/replay/replay.h.
WORDS = 5
SLOT, SIZE, STREAM, PLACE, LIVE = range(WORDS)
CU_STREAM_LEGACY = 1


class Ledger:
    """Its memory grows with the allocations that are live at once and with the streams, but not with the rows."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.rows = self.allocations = self.live = self.peak = self.slots = 0
        # The index of each stream, in order of appearance.
        self.streams: dict[int, int] = {}
        self._outstanding: dict[int, tuple[int, int]] = {}
        self._vacant: list[int] = []

    def batches(self) -> Iterator[array[int]]:
        rows, outstanding, vacant, streams = self.recording.rows(), self._outstanding, self._vacant, self.streams
        while True:
            steps: list[int] = []
            count, live = 0, self.live
            for place, action, pointer, size, stream in itertools.islice(rows, BATCH):
                count += 1
                if action == ALLOCATE and size and pointer and pointer not in outstanding:
                    slot = vacant.pop() if vacant else len(outstanding)
                    outstanding[pointer] = slot, size
                    live += size
                    if live > self.peak:
                        self._note_peak(live)
                    self.allocations += 1
                elif action == FREE and pointer in outstanding:
                    slot, allocated = outstanding.pop(pointer)
                    if size != allocated:
                        self.recording.warn("a free has another size than its allocation, whose size is used")
                    vacant.append(slot)
                    live -= allocated
                    size = 0
                else:
                    self._pass_over(action, pointer, size)
                    continue
                if stream == CU_STREAM_LEGACY:
                    stream = 0
                steps += slot, size, streams.setdefault(stream, len(streams)), place, live
            if not count:
                return
            self.rows, self.live, self.slots = self.rows + count, live, len(outstanding) + len(vacant)
            yield array("Q", steps)

    def _note_peak(self, live: int) -> None:
        if live >= 1 << 64:
            raise self.recording.refusal("more bytes are live than 64 bits can address, so a size is wrong")
        self.peak = live

    def _pass_over(self, action: str, pointer: int, size: int) -> None:
        if action not in (ALLOCATE, FREE):
            self.recording.warn("an allocation failed in the logged run, and is not replayed")
        elif action == FREE and pointer and size:
            self.recording.warn("a free has no allocation before it, and is not replayed")
        elif action == ALLOCATE and size and pointer:
            causes = "rows are missing or sorted, or the logs of several runs are joined"
            raise self.recording.refusal(f"{pointer:#x} is allocated again without a free, so {causes}")
        elif action == ALLOCATE and size:
            raise self.recording.refusal(f"{size} bytes are allocated at a null pointer")
