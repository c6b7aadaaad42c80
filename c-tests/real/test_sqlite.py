"""Mistakes with the real SQLite, each with and without cukeep. They are written in examples/demo/hazards.cpp."""

import os
import signal
from pathlib import Path

import pytest
from demo import Outcome, list_hazards, run_hazard

PROGRAMS = Path(os.environ.get("CUKEEP_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve() / "examples/demo"

PROTECTED = {
    "twice": "CUKEEP_ERROR_STALE, 0 bytes leaked",
    "unload": "still loaded, 0 bytes leaked",
    "order": "0 bytes leaked",
    "fork": "the parent commits",
}


def test_every_hazard_has_an_expected_result():
    assert list_hazards(PROGRAMS).keys() == PROTECTED.keys()


@pytest.mark.parametrize("hazard", PROTECTED)
def test_with_cukeep(hazard):
    assert run_hazard(PROGRAMS, hazard, with_cukeep=True) == Outcome(0, PROTECTED[hazard])


@pytest.mark.parametrize("hazard", ["twice", "unload"])
def test_crashes_without_cukeep(hazard):
    assert -run_hazard(PROGRAMS, hazard, with_cukeep=False).status in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT)


@pytest.mark.parametrize(("hazard", "damage"), [("order", "bytes leaked"), ("fork", "disk I/O error")])
def test_does_damage_without_cukeep(hazard, damage):
    outcome = run_hazard(PROGRAMS, hazard, with_cukeep=False)
    assert outcome.status == 1
    assert outcome.observed.endswith(damage)
