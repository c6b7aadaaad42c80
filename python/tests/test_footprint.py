"""What the two pools take from the driver for the logs that benches/traces has from PyTorch."""

import gzip
import json

import pytest
from pythontest import ROOT
from replaytest import figures, replay, save

TRACES = ROOT / "benches/traces"
RECORDED = json.loads((TRACES / "pytorch.json").read_text())
# As multiples of the peak of live bytes. benches/README.md states them.
BOUNDS = {"transformer-varying": 1.2, "transformer-generating": 1.25, "resnet-repeating": 1.15}


def lines_of(name):
    return gzip.decompress((TRACES / f"{name}.csv.gz").read_bytes()).splitlines(keepends=True)


@pytest.mark.parametrize("name", RECORDED)
def test_the_footprint_is_within_its_bound(name, tmp_path):
    result, live = replay(save(tmp_path, *lines_of(name))), RECORDED[name]["live"]
    assert result.returncode == 0 and f"at the peak ({live:,} bytes)" in result.stdout, result
    assert live < figures(result)["pool"].peak <= live * BOUNDS[name]


@pytest.mark.parametrize("name", RECORDED)
def test_a_virtual_pool_fits_a_device_that_is_a_twentieth_larger_than_the_live_bytes(name, tmp_path):
    live = RECORDED[name]["live"]
    result = replay(save(tmp_path, *lines_of(name)), "virtual | pool", options=[f"--memory={live * 105 // 100}"])
    assert result.returncode == 0, result
    peak, allocations, frees = figures(result)["virtual | pool"]
    assert live < peak <= live * 1.05 and 0 < allocations + frees < 1000


def test_a_training_step_that_repeats_stops_calling_the_driver(tmp_path):
    (header, *rows), step_ends = lines_of("resnet-repeating"), RECORDED["resnet-repeating"]["step_ends"]

    def after(steps):
        return figures(replay(save(tmp_path, header, *rows[: step_ends[steps - 1]]), "pool", "plain"))

    settled, later = after(8), after(12)
    assert later["pool"] == settled["pool"]
    assert later["plain"].allocations > settled["plain"].allocations + 800, "the last four steps do allocate"
