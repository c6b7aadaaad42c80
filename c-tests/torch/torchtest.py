"""Runs children on the real PyTorch, with what scripts/deep/torch has installed and built."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("CUKEEP_BUILD_DIR", ROOT / "build")).resolve()
PYTHON = ROOT / ".venv/torch/bin/python"
# The unpacked GPU kit, which has the packages cukeep and gpu_kit.
KIT = BUILD / "gpu-kit/cukeep-gpu-kit"
SIMULATED = f"{BUILD / 'sim/runtime'}:{BUILD / 'sim'}"

assert (BUILD / "sim/runtime/libvendors.so").exists() and KIT.exists(), "run these tests with scripts/deep/torch"


def environment(**settings):
    """The hook's compiled allocator is cached in the build, so that all tests share it."""
    hidden = ("CUKEEP_", "CUSIM_", "CUDA_", "PYTHON", "PYTORCH_", "TORCH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    paths = {"PYTHONPATH": KIT, "LD_LIBRARY_PATH": SIMULATED, "XDG_CACHE_HOME": BUILD / "torch-cache"}
    return inherited | {name: str(value) for name, value in (paths | settings).items()}


def attempt(*arguments, cwd=None, timeout=300, **settings):
    """Runs PyTorch's Python in a process group of its own, which ends with it. Other keywords are variables."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [PYTHON, *arguments]
    with subprocess.Popen(command, cwd=cwd, env=environment(**settings), start_new_session=True, **pipes) as child:
        try:
            stdout, stderr = child.communicate(timeout=timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def assert_clean(result, stdout=""):
    """The simulated driver prints each violation, so there was none."""
    assert (result.returncode, result.stderr, result.stdout) == (0, "", stdout), result.stderr
