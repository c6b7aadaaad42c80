"""Makes each CASE of a .cpp file a test that runs in a child process. harness/harness.h describes the options."""

import contextlib
import functools
import itertools
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("CUKEEP_BUILD_DIR", Path(__file__).parents[1] / "build")).resolve()
# What runs the programs of a cross build.
EMULATOR = shlex.split(os.environ.get("CUKEEP_EMULATOR", ""))
FOR_WINDOWS = (BUILD / "lib/cukeep.dll").exists()
if FOR_WINDOWS:
    EMULATOR.append(str(BUILD / "c-tests/windows/launch.exe"))
SEARCH_PATH, SEPARATOR = ("WINEPATH", ";") if FOR_WINDOWS else ("LD_LIBRARY_PATH", ":")
DEFAULT_TIME_LIMIT = 30
# Multiplies the time limits, for an emulator or a sanitizer.
SLOWNESS = int(os.environ.get("CUKEEP_SLOWNESS", 10 if EMULATOR else 1))
SKIPPED = 77
# Wine prints this for a thread that is still starting when the exit has closed the socket to Wine's server. The
# two halves are written apart, so those of several threads can mix.
WINE_AT_EXIT = re.compile(r"wine client error:\w+: |sendmsg: (Socket operation on non-socket|Bad file descriptor)\n")

# scripts/deep/dist and scripts/deep/torch install what the tests of their folders need, and name those folders.
collect_ignore = ["dist", "torch"] if FOR_WINDOWS else ["dist", "torch", "windows"]


@dataclass
class Case:
    program: Path
    name: str
    options: dict[str, list[str]]

    def number(self, option: str, default: int) -> int:
        return int(self.options[option][-1]) if option in self.options else default

    def variants(self) -> Iterator[dict[str, str]]:
        """Every combination of the values that each() gave."""
        axes = defaultdict(list)
        for setting in self.options.get("each", []):
            name, value = setting.split("=", 1)
            axes[name].append((name, value))
        return map(dict, itertools.product(*axes.values()))

    def environment(self) -> dict[str, str]:
        settings = dict(text.replace("{build}", str(BUILD)).split("=", 1) for text in self.options.get("env", []))
        if folders := [str(BUILD / folder) for folder in self.options.get("library_path", [])]:
            settings[SEARCH_PATH] = SEPARATOR.join(filter(None, [*folders, os.environ.get(SEARCH_PATH)]))
        return settings


@dataclass
class Outcome:
    status: int | None  # None after a timeout; negative for a signal
    stdout: str
    stderr: str

    def is_clean(self) -> bool:
        return self == Outcome(0, "", "")

    def is_expected_of(self, twin: Case) -> bool:
        if "twin_signal" in twin.options:
            number = twin.number("twin_signal", 0)
            return self.status == (128 + number if FOR_WINDOWS else -number) and "hazard ahead" in self.stderr
        return self.status is not None and all(text in self.stderr for text in twin.options["twin_text"])

    def __str__(self) -> str:
        if self.status is None:
            ending = "timed out"
        elif self.status < 0:
            ending = f"died of {signal.Signals(-self.status).name}"
        else:
            ending = f"exited with {self.status}"
        outputs = {"stdout": self.stdout, "stderr": self.stderr}
        return ending + "".join(f"\n{name}: {text[:4000]}" for name, text in outputs.items() if text)


def run(command: list[str], settings: dict[str, str], time_limit: int) -> Outcome:
    """Runs a command in an empty folder and a process group of its own, so that a timeout ends its forks too."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CUKEEP_", "CUSIM_"))}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            env=inherited | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as child,
    ):
        try:
            stdout, stderr = child.communicate(timeout=time_limit * SLOWNESS)
        except BaseException as interruption:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            if not isinstance(interruption, subprocess.TimeoutExpired):
                raise
            return Outcome(None, *child.communicate())
        if FOR_WINDOWS:
            stderr = WINE_AT_EXIT.sub("", stderr)
        # windows/launch.c says why the status of Wine's own process will not do.
        if FOR_WINDOWS and (exit_code := Path(folder, "exit-code")).exists():
            return Outcome(int(exit_code.read_text()), stdout, stderr)
        return Outcome(child.returncode, stdout, stderr)


@functools.cache
def built_cases() -> dict[Path, list[Case]]:
    """The cases of all built programs, by source file."""
    cases = defaultdict(list)
    for program in sorted(BUILD.glob("test-programs/*")):
        listing = run([*EMULATOR, str(program), "--list"], {}, DEFAULT_TIME_LIMIT)
        if listing.status != 0:
            raise pytest.Collector.CollectError(f"{program} --list {listing}")
        for line in listing.stdout.splitlines():
            name, source, *fields = line.split("\t")
            options: dict[str, list[str]] = {}
            for field in fields:
                key, value = field.split("=", 1)
                options.setdefault(key, []).append(value)
            cases[Path(source).resolve()].append(Case(program, name, options))
    return cases


class CaseItem(pytest.Item):
    case: Case
    variant: dict[str, str]

    def runtest(self) -> None:
        command = [*EMULATOR, str(self.case.program), self.case.name]
        settings = self.case.environment() | self.variant
        shown = shlex.join([f"{name}={value}" for name, value in settings.items()] + command)
        is_twin = "twin_text" in self.case.options or "twin_signal" in self.case.options
        runs = self.case.number("repeat", 1)
        for index in range(runs):
            outcome = run(command, settings, self.case.number("time_limit", DEFAULT_TIME_LIMIT))
            if outcome.status == SKIPPED:
                pytest.skip(outcome.stderr)
            if is_twin and outcome.is_expected_of(self.case):
                return
            if not outcome.is_clean():
                what = "the twin failed in another way than expected: " if is_twin else ""
                pytest.fail(f"{shown}\n{what}run {index + 1} of {runs} {outcome}", pytrace=False)
        if is_twin:
            pytest.fail(f"{shown}\nthe unprotected twin survived {runs} run(s)", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        cases = built_cases().get(self.path.resolve(), [])
        if unbuilt := declared_cases(self.path) - {case.name.rpartition(".")[2] for case in cases}:
            raise self.CollectError(f"{min(unbuilt)} is in no program of {BUILD}: build with CUKEEP_BUILD_TESTS=ON")
        several_programs = len({case.program for case in cases}) > 1
        for case in cases:
            for variant in case.variants():
                labels = [case.program.name] * several_programs + list(variant.values())
                name = case.name.rpartition(".")[2] + (f"[{'-'.join(labels)}]" if labels else "")
                item = CaseItem.from_parent(self, name=name)
                item.case, item.variant = case, variant
                yield item


def declared_cases(source: Path) -> set[str]:
    return set(re.findall(r"^CASE\((\w+)", source.read_text(), re.MULTILINE))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".cpp" and declared_cases(file_path):
        return CaseFile.from_parent(parent, path=file_path)
    return None
