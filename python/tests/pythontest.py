"""Finds interpreters, and runs children on the built wheel and the simulated driver."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parents[1]
BUILD = Path(os.environ.get("CUKEEP_BUILD_DIR", ROOT / "build")).resolve()
WORK = BUILD / "python"
SITE = WORK / "site"
SIM = BUILD / "sim"
CC = shlex.split(os.environ.get("CC", "cc"))
THIS_VERSION = f"3.{sys.version_info.minor}"
IS_FREE_THREADED = "t" in sys.abiflags


def candidates():
    if named := os.environ.get("CUKEEP_TEST_PYTHONS"):
        return named.split(os.pathsep)
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [
        *pyenv.glob("versions/*/bin"),
        *(Path(each) for each in os.get_exec_path() if Path(each).name != "shims"),
    ]
    return [path for folder in folders for path in sorted(folder.glob("python3.*")) if path.suffix[1:].isdigit()]


@functools.cache
def interpreters():
    """A CPython for each version from 3.9: this one, and CUKEEP_TEST_PYTHONS or else those of pyenv and PATH."""
    if IS_FREE_THREADED:
        # Its wheel is for it alone.
        return {THIS_VERSION: sys.executable}
    found = {sys.version_info.minor: sys.executable}
    probe = "import sys; print(sys.version_info[1] if sys.implementation.name == 'cpython' and not sys.abiflags else 0)"
    for path in candidates():
        minor = int(subprocess.run([path, "-Sc", probe], capture_output=True, text=True, timeout=60).stdout or 0)
        if minor >= 9:
            found.setdefault(minor, str(path))
    return {f"3.{minor}": found[minor] for minor in sorted(found)}


def attempt(*command, cwd=None, timeout=120, **settings):
    """Runs a command in a process group of its own, so that a timeout ends its children too."""
    hidden = ("CUKEEP_", "CUSIM_", "PYTHON", "GIT_", "LD_LIBRARY_PATH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    tools = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=inherited | tools | {name: str(value) for name, value in settings.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        try:
            stdout, stderr = child.communicate(timeout=timeout)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def run(*command, **options):
    """The output of a build step, which must succeed."""
    result = attempt(*command, timeout=1200, **options)
    assert result.returncode == 0, f"{command} gave {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def pip(*arguments, python=None, **options):
    target = ["--python", python] if python else []
    return run(sys.executable, "-m", "pip", "--disable-pip-version-check", *target, *arguments, **options)


def on_wheel(*command, **options):
    """Runs a command with the wheel, the cases and the simulated driver on its paths."""
    paths = {
        "PYTHONPATH": f"{SITE}:{TESTS}:{TESTS / 'cases'}",
        "LD_LIBRARY_PATH": f"{SIM}:{SIM / 'vendors'}:{WORK / 'support'}",
    }
    return attempt(*command, **(paths | options))


def assert_clean(result, stdout=""):
    assert (result.returncode, result.stderr, result.stdout) == (0, "", stdout), result.stderr
