"""The part that runs PyTorch's everyday jobs, which are in torch_jobs, with the hook and without it."""

from __future__ import annotations

from collections.abc import Iterator

from gpu_kit import children, protocol
from gpu_kit.children import Outcome
from gpu_kit.rows import FAILED, NOT_RUN, VERDICTS, Row
from gpu_kit.torch_jobs import MODES, all_jobs, read_outcomes

PASSED = "passed"


def judge(outcome: Outcome) -> tuple[str, str]:
    """The verdict and the reason."""
    last = outcome.lines[-1].removeprefix(protocol.REPORT) if outcome.lines else ""
    if outcome.status == 0:
        return (FAILED, f"it printed: {last}") if last else (PASSED, "")
    if outcome.status in VERDICTS:
        return VERDICTS[outcome.status], last or outcome.ending()
    return FAILED, outcome.ending()


def job_row(name: str, outcomes: dict[str, Outcome]) -> Row:
    """From the outcome of each mode that has ended. The details are those of the first that failed."""
    verdicts = {mode: judge(outcome) for mode, outcome in outcomes.items()}
    if failed := [mode for mode, (verdict, _) in verdicts.items() if verdict == FAILED]:
        return Row(name, FAILED, f"with {', '.join(failed)}: {verdicts[failed[0]][1][:200]}", outcomes[failed[0]].lines)
    if len(outcomes) < len(MODES):
        return Row(name, NOT_RUN, "the time was up")
    for verdict, reason in verdicts.values():
        if verdict != PASSED:
            return Row(name, verdict, reason)
    return Row(name, PASSED, ", ".join(f"{mode} {outcome.seconds:.1f} s" for mode, outcome in outcomes.items()))


def rows(deadline: children.Deadline) -> Iterator[Row]:
    whole = children.run(children.python("torch_jobs"), float("inf"), deadline)
    outcomes = read_outcomes(whole.lines)
    if whole.status not in (0, None):
        yield Row("torch-jobs", *judge(whole), whole.lines)
        if not outcomes:
            return
    for job in all_jobs():
        yield job_row(job.name, {mode: outcomes[job.name, mode] for mode in MODES if (job.name, mode) in outcomes})
