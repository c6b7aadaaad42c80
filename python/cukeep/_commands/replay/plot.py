"""Draws live and reserved bytes over the course of a recording."""

from __future__ import annotations

import itertools
import warnings
from array import array
from collections.abc import Sequence
from typing import Any

from cukeep._commands.console import Refusal, binary_unit, visible
from cukeep._commands.replay.ledger import LIVE, PLACE, WORDS
from cukeep._commands.replay.recording import Recording
from cukeep._commands.replay.trial import Trial

FORMATS = ("svg", "png", "pdf")
MOST_POINTS = 1024
# Okabe and Ito's, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
# Text stays text, dollar signs included, and the same log gives the same file.
SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "cukeep", "text.parse_math": False, "text.usetex": False}


class Envelope:
    """The highest of each run of `stride` values. The stride doubles whenever there would be too many."""

    def __init__(self) -> None:
        self.points: list[int] = []
        self.stride = 1
        self._count = 0

    def extend(self, values: array[int]) -> None:
        rest = -self._count % self.stride
        if rest and values:
            self.points[-1] = max(self.points[-1], *values[:rest])
        self.points += (max(values[start : start + self.stride]) for start in range(rest, len(values), self.stride))
        self._count += len(values)
        while len(self.points) > MOST_POINTS:
            self.halve()

    def halve(self) -> None:
        self.points = [max(self.points[start : start + 2]) for start in range(0, len(self.points), 2)]
        self.stride *= 2


class Plot:
    def __init__(self, trials: Sequence[Trial]) -> None:
        try:
            import matplotlib.figure  # noqa: F401
        except ImportError as error:
            raise Refusal(f"--plot needs matplotlib ({error}); pip install 'cukeep[plot]'") from None
        self._trials = trials
        self._places, self._live, self._baseline = Envelope(), Envelope(), Envelope()
        self._footprints = [Envelope() for _ in trials]

    def extend(self, recording: Recording, steps: array[int], footprints: Sequence[array[int]]) -> None:
        self._places.extend(steps[PLACE::WORDS])
        if baseline := recording.baseline:
            self._baseline.extend(array("Q", (baseline.reserved[place] for place in steps[PLACE::WORDS])))
        self._live.extend(steps[LIVE::WORDS])
        for envelope, values in zip(self._footprints, footprints):
            envelope.extend(values)

    def save(self, recording: Recording, path: str, file_format: str) -> None:
        import matplotlib
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        places = self._places.points
        peaks = [trial.account.peak for trial in self._trials]
        factor, unit = binary_unit(max(self._live.points + self._baseline.points + peaks))
        with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(9, 4.4 + 0.22 * len(self._trials)), layout="constrained")
            axes = figure.subplots()
            live = [size / factor for size in self._live.points]
            axes.fill_between(places, live, step="post", color="#d0d0d0", linewidth=0.8, label="live in the log")
            if recording.baseline:
                sizes = [size / factor for size in self._baseline.points]
                axes.step(places, sizes, where="post", color="black", label=f"reserved by {recording.baseline.name}")
            styles = itertools.cycle(itertools.product(("-", "--", ":"), COLOURS))
            for trial, envelope, (dashes, colour) in zip(self._trials, self._footprints, styles):
                # One that ran out of memory has had fewer values.
                while envelope.stride < self._places.stride:
                    envelope.halve()
                sizes = [size / factor for size in envelope.points]
                label = f"reserved by {visible(trial.name, 70)}{', until out of memory' if trial.failure else ''}"
                axes.step(places[: len(sizes)], sizes, dashes, where="post", color=colour, label=label)
                if trial.failure and sizes:
                    axes.plot(places[len(sizes) - 1], sizes[-1], "X", color=colour, markersize=9)
            axes.set(title=visible(recording.name, 80), xlabel=recording.axis, ylabel=unit, ylim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
            figure.legend(loc="outside lower left", frameon=False)
            figure.savefig(path, format=file_format, dpi=120, metadata={"Date": None} if file_format == "svg" else None)
