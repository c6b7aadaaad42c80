"""Gives the history in a PyTorch memory snapshot as rows."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator

from cukeep._commands.console import Refusal
from cukeep._commands.replay import history, unpickle
from cukeep._commands.replay.recording import Baseline, Recording, Row


class Snapshot(Recording):
    unit, axis = "entry", "Entry of the history"

    def __init__(self, name: str, source: io.BufferedReader, device: int | None) -> None:
        super().__init__(name)
        try:
            self._history = unpickle.summarize(source, history.read, device)
        except Refusal as refusal:
            raise Refusal(f"{name}: {refusal}") from None
        if self._history["baseline"]:
            reserved, *figures = self._history["baseline"]
            self.baseline = Baseline("PyTorch, as recorded", memoryview(reserved).cast("Q"), *figures)

    def rows(self) -> Iterator[Row]:
        for place, kind, address, size, stream in struct.iter_unpack(f"{history.ROW_WORDS}Q", self._history["rows"]):
            self.place = place
            yield place, history.ACTIONS[kind], address, size, stream

    def extent(self, rows: int) -> str:
        count = self._history["entries"]
        return f"{count:,} {'entry' if count == 1 else 'entries'} of device {self._history['device']}"

    def fraction_done(self) -> float:
        return (self.place + 1) / int(self._history["entries"])

    def warnings(self) -> Iterator[str]:
        yield from (f"{self.name}: {each}" for each in self._history["warnings"])
        yield from super().warnings()
