"""What a log and a PyTorch snapshot have in common: rows to replay, and places in the file to complain about."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cukeep._commands.console import Refusal

# The place, the action, the pointer, the size and the stream.
Row = tuple[int, str, int, int, int]


class Baseline(NamedTuple):
    """What the recorded program's own allocator took from the driver."""

    name: str
    # The bytes that it held at each place.
    reserved: Sequence[int]
    peak: int
    allocations: int
    frees: int


class Recording(abc.ABC):
    # What a place in the file is called, in a message and on the plot's axis.
    unit: str
    axis: str
    baseline: Baseline | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.place = 0
        # For each kind of warning: its first place, and how many there are.
        self._warnings: dict[str, list[int]] = {}

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]: ...

    @abc.abstractmethod
    def extent(self, rows: int) -> str:
        """How much there was to replay, for the report."""

    @abc.abstractmethod
    def fraction_done(self) -> float | None: ...

    def refusal(self, complaint: object) -> Refusal:
        return Refusal(f"{self.name}, {self.unit} {self.place}: {complaint}")

    def warn(self, complaint: str, place: int = 0) -> None:
        self._warnings.setdefault(complaint, [place or self.place, 0])[1] += 1

    def warnings(self) -> Iterator[str]:
        for complaint, (place, count) in self._warnings.items():
            more = f" and {count - 1:,} more" if count > 1 else ""
            yield f"{self.name}, {self.unit} {place}{more}: {complaint}"
