"""Says what cukeep finds on this machine, and why not, and runs the GPU check if there is a device.

The exit status is 0 if nothing failed, 1 if the GPU check did, and 2 if it could not run. A missing vendor library is
not a failure.
"""

import argparse
import importlib.util
import platform
import subprocess
import sys
from pathlib import Path

import cukeep
from cukeep import _paths, _vendors
from cukeep._commands import coverage, frameworks

NOT_CHECKED = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--covers", nargs="+", metavar="TARGET", help=coverage.HELP)
    parser.add_argument(
        "checks", nargs="*", metavar="PREFIX", help="run only the GPU checks whose names start with one of these"
    )


def row(subject: str, finding: object) -> None:
    print(f"{subject:16} {finding}", flush=True)


def describe_installation() -> None:
    row("Python", f"{platform.python_version()}, {sys.executable}")
    loaded = Path(mapped_file("cukeep"))
    note = "" if loaded == _paths.LIBRARY else f", which was loaded ahead of {_paths.LIBRARY}"
    row("cukeep", f"{cukeep.__version__}, {loaded}{note}")
    has_pathfinder = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.pathfinder")
    row("cuda-pathfinder", "installed" if has_pathfinder else "not installed; wheels on sys.path are still searched")


def describe_devices() -> bool:
    try:
        cukeep.device_check(0)
        row("CUDA devices", cukeep.device_count())
    except cukeep.Error as error:
        row("CUDA devices", f"none: {error}")
        return False
    return True


def mapped_file(stem: str) -> str:
    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return next((line[line.index("/") :] for line in lines if f"/lib{stem}.so" in line), "the path that was set")


def describe_library(name: str, stem: str, has_device: bool) -> str:
    if not has_device:
        files = _vendors.wheel_files(stem)
        return "not tried without a device; " + (f"a wheel has {files[0]}" if files else "no wheel has it")
    try:
        cukeep.Handle(name).close()
    except cukeep.Error as error:
        return f"no handle: {error}"
    return f"created a handle from {mapped_file(stem)}"


def run(arguments: argparse.Namespace) -> int:
    if arguments.covers:
        return coverage.report(arguments.covers)
    describe_installation()
    has_device = describe_devices()
    for name, stem in _vendors.STEMS.items():
        row(name, describe_library(name, stem, has_device))
    program = _paths.BIN / "cukeep-gpu-check"
    if not has_device or not program.exists():
        row("GPU check", "not run: " + (f"{program} was not built" if has_device else "there is no device"))
        return NOT_CHECKED
    row("GPU check", program)
    hooks = frameworks.selected(arguments.checks)
    native = [prefix for prefix in arguments.checks if not frameworks.selected([prefix])]
    status = subprocess.run([program, *native], check=False).returncode if native or not arguments.checks else 0
    for name in hooks:
        row(name, outcome := frameworks.outcome(name))
        status = 1 if outcome.startswith("FAILED") else status
    return status if status >= 0 else 1
