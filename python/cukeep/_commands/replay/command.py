"""Takes every description through the recording in one pass, and reports."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Sequence

import cukeep
from cukeep._commands import console
from cukeep._commands.console import Refusal, counted, in_units
from cukeep._commands.replay.ledger import Ledger
from cukeep._commands.replay.log import Log
from cukeep._commands.replay.plot import FORMATS, Plot
from cukeep._commands.replay.progress import Progress
from cukeep._commands.replay.recording import Baseline, Recording
from cukeep._commands.replay.snapshot import Snapshot
from cukeep._commands.replay.trial import Account, Trial, cause
from cukeep._commands.replay.unpickle import is_pickle

HEADINGS = ("Description", "Peak footprint", "In bytes", "Over live", "Upstream allocations", "Upstream frees", "Time")


def replay(path: str, descriptions: Sequence[str], memory: str | None, picture: str | None, device: int | None) -> int:
    capacity = None if memory is None else parse_memory(memory)
    trials = [Trial(description, index, capacity) for index, description in enumerate(descriptions)]
    with console.open_input(path) as source:
        picture_format = "" if picture is None else console.output_format(picture, FORMATS, source)
        plot = Plot(trials) if picture else None
        recording = read(console.input_name(path), source, device)
        ledger = Ledger(recording)
        with contextlib.closing(Progress(recording)) as progress:
            for steps in ledger.batches():
                footprints = [trial.run(steps, ledger) for trial in trials]
                if plot:
                    plot.extend(recording, steps, footprints)
                progress.show(ledger.rows)
    for warning in recording.warnings():
        console.say("replay", f"warning: {warning}")
    console.write("".join(f"{line}\n" for line in report(ledger, trials)))
    if plot and picture:
        plot.save(recording, picture, picture_format)
    return 1 if any(trial.failure for trial in trials) else 0


def read(name: str, source: io.BufferedReader, device: int | None) -> Recording:
    if is_pickle(source):
        return Snapshot(name, source, device)
    if device is not None:
        raise Refusal(f"--device chooses among the devices of a PyTorch snapshot, and {name} is none")
    return Log(name, source)


def parse_memory(text: str) -> int:
    try:
        size = 0 if "%" in text else cukeep.parse_size(text)
    except (cukeep.Error, UnicodeError) as error:
        raise Refusal(f"--memory: {cause(error)}") from None
    if not size:
        raise Refusal("--memory takes a size above zero that is no percentage, such as 80GiB")
    return size


def report(ledger: Ledger, trials: Sequence[Trial]) -> Iterator[str]:
    allocations, streams = counted(ledger.allocations, "allocation"), counted(len(ledger.streams), "stream")
    yield f"{ledger.recording.extent(ledger.rows)}, with {allocations} on {streams}"
    yield f"Live: {in_units(ledger.peak)} at the peak ({ledger.peak:,} bytes), {in_units(ledger.live)} at the end"
    yield ""
    table = [HEADINGS, *(figures(trial, ledger.peak) for trial in trials)]
    if baseline := ledger.recording.baseline:
        table.append((baseline.name, *footprint(baseline, ledger.peak), "-"))
    widths = [max(map(len, column)) for column in zip(*table)]
    for name, *rest in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
    for trial in trials:
        if trial.failure:
            yield f'\n"{trial.name}" ran out of memory {trial.failure}'


def figures(trial: Trial, live: int) -> tuple[str, ...]:
    time = f"{trial.account.nanoseconds / 1e6:,.2f} ms"
    return trial.name, *footprint(trial.account, live, ran_out=bool(trial.failure)), time


def footprint(taken: Account | Baseline, live: int, *, ran_out: bool = False) -> tuple[str, ...]:
    ratio = "ran out" if ran_out else f"{taken.peak / live:.2f}x" if live else "-"
    return in_units(taken.peak), f"{taken.peak:,}", ratio, f"{taken.allocations:,}", f"{taken.frees:,}"
