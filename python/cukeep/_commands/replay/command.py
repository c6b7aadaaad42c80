"""Takes every description through the log in one pass, and reports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import cukeep
from cukeep._commands import console
from cukeep._commands.console import Refusal, counted, in_units
from cukeep._commands.replay.ledger import Ledger
from cukeep._commands.replay.log import Log
from cukeep._commands.replay.plot import FORMATS, Plot
from cukeep._commands.replay.progress import Progress
from cukeep._commands.replay.trial import Trial, cause

HEADINGS = ("Description", "Peak footprint", "In bytes", "Over live", "Upstream allocations", "Upstream frees", "Time")


def replay(path: str, descriptions: Sequence[str], memory: str | None, picture: str | None) -> int:
    capacity = None if memory is None else parse_memory(memory)
    trials = [Trial(description, device, capacity) for device, description in enumerate(descriptions)]
    with console.open_input(path) as source:
        picture_format = "" if picture is None else console.output_format(picture, FORMATS, source)
        plot = Plot(trials) if picture else None
        log = Log(console.input_name(path), source)
        ledger = Ledger(log)
        with contextlib.closing(Progress(source)) as progress:
            for steps in ledger.batches():
                footprints = [trial.run(steps, ledger) for trial in trials]
                if plot:
                    plot.extend(steps, footprints)
                progress.show(ledger.rows)
    for warning in log.warnings():
        console.say("replay", f"warning: {warning}")
    console.write("".join(f"{line}\n" for line in report(ledger, trials)))
    if plot and picture:
        plot.save(log.name, picture, picture_format)
    return 1 if any(trial.failure for trial in trials) else 0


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
    yield f"{counted(ledger.rows, 'row')}, with {allocations} on {streams}"
    yield f"Live: {in_units(ledger.peak)} at the peak ({ledger.peak:,} bytes), {in_units(ledger.live)} at the end"
    yield ""
    table = [HEADINGS, *(figures(trial, ledger.peak) for trial in trials)]
    widths = [max(map(len, column)) for column in zip(*table)]
    for name, *rest in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
    for trial in trials:
        if trial.failure:
            yield f'\n"{trial.name}" ran out of memory {trial.failure}'


def figures(trial: Trial, live: int) -> tuple[str, ...]:
    account = trial.account
    ratio = "ran out" if trial.failure else f"{account.peak / live:.2f}x" if live else "-"
    counts = f"{account.allocations:,}", f"{account.frees:,}"
    return (
        trial.name,
        in_units(account.peak),
        f"{account.peak:,}",
        ratio,
        *counts,
        f"{account.nanoseconds / 1e6:,.2f} ms",
    )
