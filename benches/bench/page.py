"""Rewrites the figures in docs/performance.md, and its chart."""

import os
import platform
import re
from pathlib import Path

from . import report
from .measure import Measured
from .rows import LIVE

DOCS = Path(__file__).parents[2] / "docs"
BEGIN, END = "<!-- scripts/bench --write replaces from here -->", "<!-- to here -->"
COLOURS = {"RMM pool": "#d55e00", "RMM binning": "#009e73", "cukeep": "#0060b0"}


def machine(rounds: int, load: float) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"Measured on {model[1] if model else platform.machine()} with {len(os.sched_getaffinity(0))} processors, "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {' '.join(platform.libc_ver())} and "
        f"Python {platform.python_version()}.\nEach side ran {rounds} rounds. The load average was at most {load:.1f}."
    )


def table(heading: str, results: list[Measured]) -> str:
    lines = [f"### {heading}", "", "| Row | Work | Figures | Result (quartiles) | Goal | |", "|---" * 6 + "|"]
    for name, *rest in map(report.cells, results):
        lines.append(f"| `{name}` | {' | '.join(rest).replace('MISSED', '**missed**')} |")
    return "\n".join(lines)


def draw_chart(by_name: dict[str, Measured], path: Path) -> None:
    from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]

    # Text stays text, and the same figures give the same file.
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cukeep"})
    figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
    for (label, colour), (peer, side) in zip(
        COLOURS.items(), (("pool", 1), ("binning", 1), ("binning", 0)), strict=True
    ):
        for streams, style, words in (1, "o-", "1 stream"), (4, "x--", "4 streams"):
            names = {live: f"{peer}-{short}-s{streams}" for live, short in LIVE.items()}
            costs = {live: by_name[name].figures[side] for live, name in names.items() if name in by_name}
            axes.loglog(list(costs), list(costs.values()), style, color=colour, label=f"{label}, {words}")
    axes.set_xticks(list(LIVE))
    axes.set(xlabel="Live blocks of 256 B to 256 KiB", ylabel="Nanoseconds for one allocate + free")
    axes.set_title("The allocators' own cost, with driver calls that do nothing")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:,.0f}")
    axes.set_ylim(bottom=min(100, axes.get_ylim()[0]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def write(results: dict[str, list[Measured]], rounds: int, load: float) -> None:
    page = DOCS / "performance.md"
    before, rest = page.read_text().split(BEGIN)
    parts = [before + BEGIN, machine(rounds, load), *map(table, results, results.values()), END + rest.split(END)[1]]
    page.write_text("\n\n".join(parts))
    draw_chart({each.row.name: each for section in results.values() for each in section}, DOCS / "performance.svg")
