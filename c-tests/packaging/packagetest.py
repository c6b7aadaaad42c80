"""What the packaging tests share."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CUKEEP_BUILD_DIR", ROOT / "build")).resolve()
CC = shlex.split(os.environ.get("CC", "cc"))
CXX = shlex.split(os.environ.get("CXX", "c++"))

EXAMPLE_OUTPUT = {
    "c": "the buffer still holds 42\nclosed the session\na second destroy gives CUKEEP_ERROR_STALE\n",
    "cpp": "the clone reads 42\nmore than the pool's maximum gives CUKEEP_ERROR_OUT_OF_MEMORY\n",
    "ctypes": "the clone still holds 42\n",
}


def attempt(*command, cwd=None, input=None, **settings):
    """Runs a command, with the tools beside this Python on its PATH. Keywords are environment variables."""
    # GIT_DIR and its like would send git to another repository.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    tools = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "LC_ALL": "C"}
    return subprocess.run(
        command, cwd=cwd, input=input, env=inherited | tools | settings, capture_output=True, text=True, timeout=600
    )


def run(*command, **options):
    """The output of a command that must succeed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command} gave {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def check_example(name, *command, **options):
    result = attempt(*command, **options)
    assert (result.returncode, result.stdout, result.stderr) == (0, EXAMPLE_OUTPUT[name], "")
