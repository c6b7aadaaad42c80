"""`python -m gpu_kit.torch_jobs [PREFIX...]` runs the jobs whose names start so, or all, several at a time.

Each run ends in a line with the job, the mode, the exit status, the seconds and the output.
"""

from __future__ import annotations

import faulthandler
import importlib
import os
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from gpu_kit import torch_modes
from gpu_kit.children import Outcome
from gpu_kit.torch_jobs import MODES, Job, all_jobs, write_outcome

# More than the cores, since jobs wait for the device.
AT_ONCE = min(8, 2 * len(os.sched_getaffinity(0)))
JOB_LIMIT = 120
MAX_LINES = 40
# What takes seconds to import. torch.optim imports the first.
SLOW_IMPORTS = (
    *("torch._dynamo", "accelerate", "pytorch_lightning"),
    *("transformers.trainer", "transformers.models.gpt2.modeling_gpt2"),
)


@dataclass
class Run:
    job: Job
    mode: str
    folder: Path  # the job's current one
    start: float = 0

    @property
    def output(self) -> Path:
        return self.folder / "output"

    def perform(self) -> NoReturn:
        """The whole life of the forked process. It ends as a script does, since the exit is part of the job."""
        os.chdir(self.folder)
        with self.output.open("w") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(JOB_LIMIT)
        torch_modes.enter(self.mode)
        tensor = getattr(importlib.import_module(f"{__package__}.{self.job.area}"), self.job.function)()
        if self.mode in torch_modes.HOOKED:
            importlib.import_module(f"{__package__}.tools").expect_from_cukeep(tensor)
        sys.exit()

    def report(self, wait_status: int) -> None:
        lines = [line for line in self.output.read_text(errors="replace").splitlines() if line.strip()]
        status = os.waitstatus_to_exitcode(wait_status)
        seconds = time.monotonic() - self.start
        write_outcome(
            self.job, self.mode, Outcome(None if status == -signal.SIGALRM else status, seconds, lines[-MAX_LINES:])
        )


def run_all(jobs: list[Job]) -> None:
    # Forked processes leave through this function, so nothing here may clean up on the way.
    scratch = Path(tempfile.mkdtemp(prefix="torch-jobs-"))
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{scratch}/inductor", TRITON_CACHE_DIR=f"{scratch}/triton")
    # The last areas have the longest jobs, which start first.
    waiting = [Run(job, mode, scratch / f"{job.name}-{mode}") for job in jobs for mode in MODES]
    running: dict[int, Run] = {}
    while waiting or running:
        if waiting and len(running) < AT_ONCE:
            run = waiting.pop()
            run.folder.mkdir()
            run.output.touch()
            run.start = time.monotonic()
            if (process := os.fork()) == 0:
                run.perform()
            running[process] = run
        else:
            process, wait_status = os.wait()
            running.pop(process).report(wait_status)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    chosen = [job for job in all_jobs() if job.name.startswith(tuple(sys.argv[1:]) or "")]
    if not chosen:
        sys.exit(f"no job's name starts so; they are {', '.join(job.name for job in all_jobs())}")
    torch_modes.prepare_to_fork(SLOW_IMPORTS)
    run_all(chosen)
