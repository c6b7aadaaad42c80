"""Everyday jobs for PyTorch, which must go with cukeep's hook as they go without it.

A job is a function `job_*` in the module of an area. It asserts what its user would see, and returns an ordinary tensor
that it worked with, which must be in cukeep's pool if the hook is on. It runs in a process of its own for each mode,
and passes if that process prints nothing and exits with 0.

Jobs run on the simulated driver, where kernels compute nothing, and on a card that other jobs are using.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpu_kit import protocol, torch_modes
from gpu_kit.children import Outcome

AREAS = ("training", "running_out", "figures", "memory", "graphs", "libraries")
MODES = (torch_modes.STOCK, *torch_modes.HOOKED)


@dataclass(frozen=True)
class Job:
    area: str
    function: str

    @property
    def name(self) -> str:
        return f"{self.area}-{self.function.removeprefix('job_')}".replace("_", "-")


def all_jobs() -> list[Job]:
    """Read from the text, so that a process without PyTorch can list them."""
    sources = {area: Path(__file__).with_name(f"{area}.py").read_text() for area in AREAS}
    return [Job(area, name) for area in AREAS for name in re.findall(r"^def (job_\w+)", sources[area], re.MULTILINE)]


def write_outcome(job: Job, mode: str, outcome: Outcome) -> None:
    protocol.report(json.dumps([job.name, mode, outcome.status, round(outcome.seconds, 1), outcome.lines]))


def read_outcomes(lines: Iterable[str]) -> dict[tuple[str, str], Outcome]:
    """By the job's name and the mode."""
    records = [
        json.loads(line.removeprefix(protocol.REPORT)) for line in lines if line.startswith(protocol.REPORT + "[")
    ]
    return {(name, mode): Outcome(*outcome) for name, mode, *outcome in records}
