"""forked_workers.py on an unmodified PyTorch, without the shim and with it."""

import pytest
from torchtest import HERE, PYTHON, assert_clean, attempt

PROGRAM = HERE / "forked_workers.py"
ABORTING = ["side_stream_tensor", "pinned_tensor", "event"]


def under_the_shim(*scenarios):
    return attempt("-m", "cukeep", "run", "--", PYTHON, PROGRAM, *scenarios)


@pytest.mark.parametrize("scenario", ABORTING)
def test_a_worker_aborts_without_the_shim(scenario):
    result = attempt(PROGRAM, scenario)
    assert result.returncode == 1 and "terminate called" in result.stderr, result.stderr
    assert "cusim: violation: fork: " in result.stderr


def test_workers_drop_what_they_inherited_without_reaching_cuda():
    scenarios = ["tensor", "generic_event", *ABORTING]
    assert_clean(under_the_shim(*scenarios), "".join(f"{name}: passed\n" for name in scenarios))


def test_real_work_in_a_worker_raises():
    """Launches and copies are the driver's to refuse, and it reports each."""
    result = under_the_shim("real_work")
    assert (result.returncode, result.stdout) == (0, "real_work: passed\n"), result.stderr
    assert all(line.startswith("cusim: violation: fork: ") for line in result.stderr.splitlines()), result.stderr
