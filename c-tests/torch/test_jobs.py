"""The GPU kit's jobs for PyTorch. `-k` chooses among them."""

import sys

import pytest
from torchtest import KIT, attempt

sys.path.insert(0, str(KIT))
from gpu_kit import jobs, torch_jobs

# One process imports PyTorch for them all.
pytestmark = pytest.mark.xdist_group("jobs")

NEEDS_A_CARD = "memory-sharing-from-a-mem-pool"


@pytest.fixture(scope="module")
def outcomes(request):
    chosen = {item.callspec.params["name"] for item in request.session.items if item.function is test_job}
    result = attempt("-m", "gpu_kit.torch_jobs", *chosen, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    return torch_jobs.read_outcomes(result.stdout.splitlines())


@pytest.mark.parametrize("mode", torch_jobs.MODES)
@pytest.mark.parametrize("name", [job.name for job in torch_jobs.all_jobs()])
def test_job(outcomes, name, mode):
    verdict, reason = jobs.judge(outcomes[name, mode])
    assert verdict == ("skipped" if name == NEEDS_A_CARD else "passed"), "\n".join(
        [reason, *outcomes[name, mode].lines]
    )
