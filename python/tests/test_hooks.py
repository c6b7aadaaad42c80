"""NumPy's own tests on the hook, and the frameworks' part of the GPU check. cases/hooks_*.py has the rest."""

import json
import re
import sys

from pythontest import SITE, TESTS, on_wheel


def test_numpys_own_tests_pass_on_a_pool(tmp_path):
    script = TESTS / "numpy_on_cukeep.py"
    result = on_wheel(sys.executable, script, cwd=tmp_path, timeout=600, TMPDIR=tmp_path, PYTEST_ADDOPTS="")
    assert result.returncode == 0, result.stdout + result.stderr
    *_, summary, figures = result.stdout.splitlines()
    counted = json.loads(figures)
    assert int(re.match(r"(\d+) passed", summary)[1]) > 1000 and counted["handler"] == "cukeep"
    assert counted["total_count"] > 100_000 and counted["reserved"] >= counted["peak_bytes"] > 100_000
    assert counted["released"] >= counted["total_count"] - counted["current_count"] > 100_000
    assert counted["failed"] == counted["abandoned"] == counted["stale_destroys"] == 0


def doctor(*prefixes, **settings):
    result = on_wheel(sys.executable, "-m", "cukeep", "doctor", *prefixes, **settings)
    return result.returncode, dict(re.findall(r"^hooks-(\w+) +(.*)", result.stdout, re.MULTILINE))


def test_the_doctor_checks_the_frameworks_that_are_installed():
    missing = {name: f"skipped: {name} is not installed" for name in ("torch", "cupy")}
    assert doctor("hooks") == (0, missing | {"numba": "passed", "cuda_core": "passed"})


def test_the_doctor_fails_with_a_framework(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('it is broken')")
    (tmp_path / "torch.py").write_text("class version: cuda = None")
    outcomes = {
        "torch": "skipped: this PyTorch was built without CUDA",
        "cupy": "FAILED with status 1: ImportError: it is broken",
    }
    assert doctor("hooks-torch", "hooks-cupy", PYTHONPATH=f"{SITE}:{tmp_path}") == (1, outcomes)
