"""Runs the programs of this folder and reports what happened to each. The argument is where they were built."""

import contextlib
import ctypes
import importlib
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT = 60
# glibc then overwrites all that is freed, so a use after free fails every time and not by luck. Both sides get it.
OVERWRITE_FREED_MEMORY = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


@dataclass
class Outcome:
    status: int  # negative for a signal
    observed: str

    def __str__(self) -> str:
        if self.status < 0:
            return f"CRASH: {signal.Signals(-self.status).name}"
        return f"{'DAMAGE' if self.status else 'fine'}: {self.observed}"


def find_sqlite() -> str:
    """The system's SQLite, or else the one that this Python's own module has loaded from elsewhere."""
    try:
        ctypes.CDLL("libsqlite3.so.0")
    except OSError:
        with contextlib.suppress(ImportError):
            importlib.import_module("sqlite3")
    for line in Path("/proc/self/maps").read_text().splitlines():
        path = line.split(maxsplit=5)[-1]
        if Path(path).name.startswith("libsqlite3"):
            return path
    raise FileNotFoundError("libsqlite3.so.0 was not found; install SQLite (on Debian, the package libsqlite3-0)")


def list_hazards(programs: Path) -> dict[str, str]:
    """Descriptions by name."""
    listing = subprocess.check_output([programs / "demo_hazards"], text=True, timeout=TIME_LIMIT)
    return dict(line.split("\t") for line in listing.splitlines())


def run_hazard(programs: Path, hazard: str, *, with_cukeep: bool) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.run(
            [programs / "demo_hazards", find_sqlite(), hazard, "with" if with_cukeep else "without"],
            cwd=folder,
            env=os.environ | OVERWRITE_FREED_MEMORY,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
    _, reached, complaints = child.stderr.partition("hazard ahead\n")
    # glibc has its say before it aborts. Any other text is a fault of the set-up, or a stray print.
    if not reached or (complaints and child.returncode >= 0):
        raise RuntimeError(f"the hazard {hazard!r} did not run as written (status {child.returncode}): {child.stderr}")
    return Outcome(child.returncode, child.stdout.strip())


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def run_programs(programs: Path) -> bool:
    """Shows what they print. True if one failed."""

    def show(name: str, environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
        child = subprocess.run(programs / name, env=environment, stdout=subprocess.PIPE, text=True, timeout=TIME_LIMIT)
        print(child.stdout, flush=True)
        return child

    environment = dict(os.environ)
    children = [show(name, environment) for name in ("demo_work", "demo_loop")]
    if children[0].stdout.startswith("No GPU"):
        print("Graphs and virtual memory need CUDA, so the next two run on the simulated driver.\n", flush=True)
        environment = {"LD_LIBRARY_PATH": str(programs.parents[1] / "sim")}
    children += [show(name, environment) for name in ("demo_graph", "demo_footprints")]
    return any(child.returncode != 0 for child in children)


def main(programs: Path) -> int:
    failed = run_programs(programs)

    version = ctypes.CDLL(find_sqlite()).sqlite3_libversion
    version.restype = ctypes.c_char_p
    print(f"Mistakes with the real SQLite {version().decode()}, each in a process that overwrites freed memory:\n")
    rows = [["Mistake", "Without cukeep", "With cukeep"]]
    for hazard, description in list_hazards(programs).items():
        unprotected = run_hazard(programs, hazard, with_cukeep=False)
        protected = run_hazard(programs, hazard, with_cukeep=True)
        rows.append([description, str(unprotected), str(protected)])
        failed |= protected.status != 0
    print_table(rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
