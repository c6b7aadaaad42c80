"""Tries cukeep on this machine's GPU, and writes one report. It ends within eight minutes, whatever hangs.

The exit status is 0 if nothing failed, 1 if a row failed or was not run, and 2 if nothing could be run.
"""

from __future__ import annotations

import argparse
import collections
import resource
import signal
import subprocess
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_kit import calls, check, children, hooks, jobs, pools, protocol
from gpu_kit.rows import FAILED, NOT_RUN, Row

CANNOT_RUN = 2
TIME_LIMIT = 450
# After the time limit, for stopping children and for the report. Together they are less than eight minutes.
GRACE = 25


@dataclass
class Part:
    heading: str
    rows: Callable[[children.Deadline], Iterator[Row]]
    # A part may use the time that is left in proportion to its weight among the parts that are left.
    weight: int


# The check comes last: it causes faults, from which a card may be slow to recover.
PARTS = {
    "calls": Part("What a call costs", calls.rows, 2),
    "hooks": Part("The hooks, on the real frameworks", hooks.rows, 4),
    "pools": Part("Pools: the time of an allocation and its free, and the most reserved", pools.rows, 6),
    "torch": Part("PyTorch's everyday jobs: stock, and with the hook on a pool and on a virtual pool", jobs.rows, 10),
    "check": Part("The GPU check", check.rows, 10),
}


class Report:
    """Each line goes to the file at once, so that the file is of use however the run ends."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("w", encoding="utf-8", errors="replace")
        self.verdicts: collections.Counter[str] = collections.Counter()

    def add(self, text: object) -> None:
        print(text, file=self.file, flush=True)
        if isinstance(text, Row):
            self.verdicts[text.verdict] += 1


def describe_machine(report: Report, deadline: children.Deadline) -> bool:
    version = next(children.KIT.glob("cukeep-*.dist-info")).stem.removeprefix("cukeep-")
    commit = (children.KIT / "COMMIT").read_text().strip()
    report.add(f"The GPU kit of cukeep {version} ({commit}), run at {time.strftime('%F %R UTC', time.gmtime())}\n")
    machine = children.run(children.python("machine"), 90, deadline)
    reason = machine.ending()
    for line in machine.lines:
        if line.startswith(protocol.REPORT):
            reason = line.removeprefix(protocol.REPORT)
        else:
            report.add(line)
    if machine.status != 0:
        report.add(f"\nNothing was checked: {reason}")
        return False
    for line in children.run(children.python("machine", "--packages"), 15, deadline).lines:
        report.add(line)
    return True


def run_parts(parts: list[Part], report: Report, deadline: children.Deadline) -> None:
    for index, part in enumerate(parts):
        report.add(f"\n{part.heading}")
        deadline.begin_part(part.weight / sum(later.weight for later in parts[index:]))
        try:
            for row in part.rows(deadline):
                report.add(row)
        except Exception:
            report.add(Row("this-part", FAILED, "it could not go on", traceback.format_exc().splitlines()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"run only these of: {', '.join(PARTS)}")
    parser.add_argument(
        "--output", type=Path, default=Path("cukeep-gpu-report.txt"), metavar="FILE", help="%(default)s by default"
    )
    parser.add_argument("--time-limit", type=int, default=TIME_LIMIT, metavar="SECONDS", help="%(default)s by default")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"no part is named {unknown[0]}; they are {', '.join(PARTS)}")
    if not 1 <= arguments.time_limit <= 86400:
        parser.error("--time-limit takes 1 to 86400 seconds")
    try:
        arguments.report = Report(arguments.output)
    except OSError as error:
        parser.error(f"the report cannot be written: {error}; name another file with --output")
    return arguments


def main() -> int:
    start, arguments = time.monotonic(), parse_arguments()
    report, deadline = arguments.report, children.Deadline(start + arguments.time_limit)
    # The alarm is the last resort, as for a full pipe on stdout: it kills this process.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(arguments.time_limit + GRACE)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: setattr(deadline, "whole", start))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was inherited as ignored, there would be no exit statuses
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    print(f"Writing {arguments.output}, which takes some minutes.\n", flush=True)
    status = CANNOT_RUN
    with children.started(children.python("machine", "--stay"), subprocess.DEVNULL):
        if describe_machine(report, deadline):
            run_parts([PARTS[name] for name in PARTS if name in (arguments.parts or PARTS)], report, deadline)
            counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(report.verdicts.items()))
            report.add(f"\n{counts}, in {time.monotonic() - start:.0f} s")
            status = 1 if report.verdicts[FAILED] or report.verdicts[NOT_RUN] else 0
    if arguments.output.is_file():
        print(arguments.output.read_text("ascii", "ignore"), end="")
    return status
