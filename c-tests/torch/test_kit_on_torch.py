"""The rows of the GPU kit that need PyTorch. test_jobs.py has the jobs themselves."""

import re
import shutil

from torchtest import KIT, assert_clean, attempt

MADE_UP_JOBS = """
import os, signal, torch
from gpu_kit.torch_jobs import tools

def is_virtual():
    return "virtual" in os.environ.get("CUKEEP_ALLOCATOR", "")

def job_passes():
    return tools.block(1)

def job_skips():
    tools.skip_unless(False, "two devices")

def job_raises():
    assert not is_virtual(), "it is virtual"
    return tools.block(1)

def job_prints():
    print("something")
    return tools.block(1)

def job_dies():
    os.kill(os.getpid(), signal.SIGKILL)

def job_avoids_the_pool():
    global pool
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        return tools.block(1)
"""


def run(kit, folder, *parts, **settings):
    """The exit status, the report, and its rows as {name: (verdict, text)}."""
    result = attempt(kit / "run", *parts, cwd=folder, timeout=600, **{"PYTHONPATH": "", **settings})
    assert result.stderr == ""
    rows = re.findall(r"^  (\S+) +(not \w+|\w+) +(.*)", result.stdout, re.MULTILINE)
    return result.returncode, result.stdout, {name: (verdict, text) for name, verdict, text in rows}


def test_the_hook_passes_its_check():
    result = attempt("-c", "import gpu_kit.hooks; gpu_kit.hooks.check('torch')")
    assert_clean(result, "\nreport: torch allocated from cukeep's pool, and gave the memory back\n")


def test_the_allocators_are_compared(tmp_path):
    status, report, rows = run(KIT, tmp_path, "pools")
    assert status == 0 and {verdict for verdict, _ in rows.values()} == {"measured"}, report
    for workload in ("small", "training", "growing"):
        for allocator in ("torch", "torch-on-cukeep"):
            assert float(re.search(r"(\S+) times", rows[f"{workload}-{allocator}"][1])[1]) >= 1

    ratios = r"times that: expandable (\S+), pool (\S+), virtual ([\d.]+)"
    for stream in ("default", "side"):
        assert re.fullmatch(rf"stock [1-9]\d* ns; {ratios}", rows[f"torch-empty-{stream}-stream"][1])
    reserved = rows["torch-varying-training"][1]
    figures = re.fullmatch(rf"stock \d+ MiB; {ratios}; virtual (\S+) times expandable", reserved).groups()
    expandable, pool, _, virtual_over_expandable = map(float, figures)
    assert expandable < 1 and pool <= 1 and virtual_over_expandable <= 1.1, reserved


def test_a_job_has_a_row_that_names_the_modes_that_failed(tmp_path):
    kit = shutil.copytree(KIT, tmp_path / "kit", symlinks=True)
    for area in (kit / "gpu_kit/torch_jobs").glob("[a-z]*.py"):
        if area.stem != "tools":
            area.write_text(MADE_UP_JOBS if area.stem == "memory" else "")
    # These are imported before the forks, where one starts the driver and the others fail.
    (tmp_path / "accelerate.py").write_text("import torch; torch.cuda.is_available()")
    for library in ("pytorch_lightning", "transformers"):
        (tmp_path / f"{library}.py").write_text("raise RuntimeError")

    status, report, rows = run(kit, tmp_path, "torch", PYTHONPATH=tmp_path)
    assert status == 1 and "memory-passes" in rows, report
    assert rows.pop("memory-passes")[0] == "passed", report
    assert rows == {
        "memory-skips": ("skipped", "needs two devices"),
        "memory-raises": ("FAILED", "with virtual: AssertionError: it is virtual"),
        "memory-prints": ("FAILED", "with stock, pool, virtual: it printed: something"),
        "memory-dies": ("FAILED", "with stock, pool, virtual: died: Killed"),
        "memory-avoids-the-pool": ("FAILED", "with pool, virtual: AssertionError: not in the pool"),
    }
    assert re.search(r'^      \|   File ".*", line \d+, in job_raises$', report, re.MULTILINE)


def test_the_jobs_are_skipped_without_a_compiler(tmp_path):
    status, _, rows = run(KIT, tmp_path, "torch", CXX=tmp_path / "absent")
    assert (status, rows) == (0, {"torch-jobs": ("skipped", "the hook needs a C++ compiler for this")})
