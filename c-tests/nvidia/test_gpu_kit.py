"""The archive of scripts/gpu-kit, unpacked elsewhere and run on the simulated driver with no tool on the PATH."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from nvidiatest import BUILD, HERE, ROOT, attempt

# One worker runs them all, so that the archive is built once.
pytestmark = pytest.mark.xdist_group("gpu-kit")

SIMULATED = f"{BUILD / 'sim'}:{BUILD / 'sim/vendors'}"
SABOTAGE = str(BUILD / "test-libraries/libsabotage.so")
MOCK = str(BUILD / "test-libraries/libmock_features.so")
STAND_INS = str(HERE / "stand_ins")
WORKLOADS = ("small", "training", "growing")


def oldest_python():
    """One without this environment's packages: pyenv's 3.9 if there is one."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return next(pyenv.glob("versions/3.9.*/bin/python3"), Path(sys.executable).resolve())


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a kit")
    library = str(BUILD / "lib/libcukeep.so.1")
    settings = {"CUKEEP_PREBUILT_LIBRARY": library, "CUKEEP_BUILD_DIR": str(BUILD)}
    built = attempt(ROOT / "scripts/gpu-kit", folder / "new", timeout=1200, **settings)
    assert built.returncode == 0, built.stderr
    archive = folder / "new/cukeep-gpu-kit.tar.gz"
    assert archive.stat().st_size < 50_000_000
    assert attempt("tar", "xf", archive, "-C", folder).returncode == 0
    return folder / "cukeep-gpu-kit"


def start(kit, folder, *arguments, python=None, **settings):
    """Starts `run` by its first line. Its python3 is the only program there is, and has no packages unless named."""
    (folder / "bin").mkdir()
    if python:
        (folder / "bin/python3").write_text(f'#!/bin/sh\nexec "{python}" "$@"\n')
        (folder / "bin/python3").chmod(0o755)
    else:
        assert attempt(oldest_python(), "-m", "venv", "--without-pip", folder).returncode == 0
    environment = {"PATH": str(folder / "bin"), "LD_LIBRARY_PATH": SIMULATED, "CUDA_MPS_PIPE_DIRECTORY": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([kit / "run", *arguments], cwd=folder, env=environment | settings, **pipes)


def finish(child, folder):
    """The exit status, the report, and its rows as {name: (verdict, text)}."""
    try:
        stdout, stderr = child.communicate(timeout=480)
    finally:
        child.terminate()
    report = (folder / "cukeep-gpu-report.txt").read_text()
    assert stderr == "" and stdout.endswith(report)
    rows = re.findall(r"^  (\S+) +(not \w+|\w+) +(.*)", report, re.MULTILINE)
    return child.returncode, report, {name: (verdict, text) for name, verdict, text in rows}


def run(kit, folder, *arguments, **settings):
    return finish(start(kit, folder, *arguments, **settings), folder)


def listed(kit, program):
    return attempt(kit / "cukeep/bin" / program, "--list").stdout.split()


def processes_of(kit):
    """Those whose environment names the kit, as that of each of its children does."""
    found = attempt("grep", "-lsF", f"PYTHONPATH={kit}", *Path("/proc").glob("[0-9]*/environ"))
    return found.stdout.split()


def test_a_bare_python_gets_a_whole_report(kit, tmp_path):
    # The vendor libraries are where NVIDIA's wheels put them, and the loader does not look.
    (tmp_path / "wheels/nvidia/cu13").mkdir(parents=True)
    (tmp_path / "wheels/nvidia/cu13/lib").symlink_to(BUILD / "sim/vendors")
    paths = {"PYTHONPATH": str(tmp_path / "wheels"), "LD_LIBRARY_PATH": str(BUILD / "sim")}
    # These would each spoil rows if the kit passed them on.
    status, report, rows = run(kit, tmp_path, CUKEEP_ALLOCATOR="nonsense", CUKEEP_DIAGNOSTICS="leaks", **paths)
    assert status == 0, report
    assert re.search(r"^Card 0: +Simulated device 0, 1.0 GiB$", report, re.MULTILINE)
    assert re.search(rf"^Driver: +for CUDA \d+\.\d+, {BUILD}/sim/libcuda.so.1$", report, re.MULTILINE)
    assert "not installed" not in rows["libraries-create"][1]

    checks, calls = listed(kit, "cukeep-gpu-check"), listed(kit, "cukeep-gpu-measure")
    hooks = [f"hooks-{hook}" for hook in ("cuda_core", "cupy", "numba", "numpy", "torch")]
    native = [
        f"{workload}-{pool}" for pool in ("cukeep", "cukeep-virtual", "cuMemAllocAsync") for workload in WORKLOADS
    ]
    torch = [f"{workload}-{pool}" for pool in ("torch", "torch-on-cukeep") for workload in WORKLOADS]
    torch += ["torch-empty-default-stream", "torch-empty-side-stream", "torch-varying-training", "torch-jobs"]
    assert list(rows) == calls + hooks + native + torch + checks
    assert {rows[name][0] for name in hooks + torch} == {"not installed"}
    assert {rows[name][0] for name in checks} - {"skipped"} == {"passed", "held", "answered"}
    for name, (verdict, text) in rows.items():
        if verdict == "skipped":
            assert re.fullmatch(r"this driver does not support \w+", text), name
        elif name in calls:
            one, two = re.fullmatch(r"(\S+) ns on one thread, +(\S+) ns on each of two", text).groups()
            assert float(one) > 0 and float(two) > 0
        elif name in native:
            assert float(re.fullmatch(r"[1-9]\d* ns, +\d+ bytes reserved: +(\S+) times .*", text)[1]) >= 1
    assert processes_of(kit) == []


def test_the_hooks_run_on_the_frameworks_that_are_installed(kit, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('it is broken')")
    status, report, rows = run(kit, tmp_path, "hooks", python=sys.executable, PYTHONPATH=str(tmp_path))
    assert status == 1 and re.search(r"^Packages: .*numba-cuda \d", report, re.MULTILINE)
    assert {name: verdict for name, (verdict, _) in rows.items()} == {
        **{f"hooks-{hook}": "passed" for hook in ("cuda_core", "numba", "numpy")},
        **{"hooks-cupy": "FAILED", "hooks-torch": "not installed"},
    }
    assert rows["hooks-cupy"][1] == "ImportError: it is broken" and f'      |   File "{tmp_path}/cupy.py"' in report


def test_the_hook_of_cupy_runs_on_a_stand_in(kit, tmp_path):
    status, report, rows = run(kit, tmp_path, "hooks", python=sys.executable, PYTHONPATH=STAND_INS)
    assert status == 0 and rows["hooks-cupy"][0] == "passed", report


def test_the_virtual_pool_is_skipped_on_a_device_without_virtual_memory(kit, tmp_path):
    status, report, rows = run(kit, tmp_path, "pools", LD_PRELOAD=MOCK, MOCK_QUIRK="no-virtual-memory")
    assert status == 0, report
    for workload in WORKLOADS:
        verdict, text = rows[f"{workload}-cukeep-virtual"]
        assert verdict == "skipped" and "no virtual memory management" in text
        assert rows[f"{workload}-cukeep"][0] == "measured"


def test_every_call_is_measured(kit, tmp_path):
    status, report, rows = run(kit, tmp_path, "calls")
    assert status == 0 and {verdict for verdict, _ in rows.values()} == {"measured"}, report


@pytest.mark.parametrize(
    ("effect", "reason"), [("crash", "died: Killed"), ("1", "the call returned CUDA_ERROR_INVALID_VALUE (1)")]
)
def test_a_call_that_fails_costs_only_its_own_row(kit, tmp_path, effect, reason):
    status, _, rows = run(kit, tmp_path, "calls", LD_PRELOAD=SABOTAGE, SABOTAGE=f"cuStreamGetId {effect}")
    assert status == 1 and list(rows) == listed(kit, "cukeep-gpu-measure")
    assert {name: text for name, (verdict, text) in rows.items() if verdict == "FAILED"} == {"cuStreamGetId": reason}
    assert rows["cuEventQuery"][0] == "measured"


def test_parts_that_hang_are_stopped_and_the_others_run(kit, tmp_path):
    # The hooks retain no context, as no framework is installed.
    hang = {"LD_PRELOAD": SABOTAGE, "SABOTAGE": "cuDevicePrimaryCtxRetain hang"}
    status, report, rows = run(kit, tmp_path, "--time-limit", "30", "calls", "hooks", "check", **hang)
    assert status == 1 and "Simulated device 0" in report
    assert rows["hooks-cuda_core"][0] == "not installed"
    for program in ("cukeep-gpu-measure", "cukeep-gpu-check"):
        first, *rest = listed(kit, program)
        assert rows[first][0] == "FAILED" and "stopped after" in rows[first][1]
        assert {rows[name][0] for name in rest} == {"not run"}
    assert processes_of(kit) == []


def test_a_driver_that_hangs_at_its_start_is_still_named(kit, tmp_path):
    status, report, _ = run(kit, tmp_path, "--time-limit", "10", LD_PRELOAD=SABOTAGE, SABOTAGE="cuInit hang")
    assert status == 2 and "\nDriver: " in report and "\nNothing was checked: stopped after" in report
    assert processes_of(kit) == []


def test_an_interrupted_run_finishes_its_report(kit, tmp_path):
    child = start(kit, tmp_path, LD_PRELOAD=SABOTAGE, SABOTAGE="cuStreamGetId hang")
    report = tmp_path / "cukeep-gpu-report.txt"
    while child.poll() is None and not (report.exists() and "What a call costs" in report.read_text()):
        time.sleep(0.05)
    child.send_signal(signal.SIGTERM)
    status, _, rows = finish(child, tmp_path)
    assert status == 1 and rows["hooks-numpy"][0] == rows["07-reset"][0] == "not run"
    assert processes_of(kit) == []


def test_no_driver_is_explained(kit, tmp_path):
    # The loader stops at this file, so the test is the same on a machine that has a driver.
    (tmp_path / "libcuda.so.1").touch()
    status, report, rows = run(kit, tmp_path, LD_LIBRARY_PATH=str(tmp_path))
    assert (status, rows) == (2, {}) and "\nNothing was checked: no CUDA driver: " in report


def test_no_card_is_explained(kit, tmp_path):
    status, report, _ = run(kit, tmp_path, CUSIM_DEVICES="0")
    assert status == 2 and "cuInit returned CUDA_ERROR_NO_DEVICE" in report


@pytest.mark.parametrize("arguments", [["bad"], ["--time-limit", "0"], ["--output", "missing/report.txt"]])
def test_bad_arguments_are_refused(kit, tmp_path, arguments):
    child = start(kit, tmp_path, *arguments)
    _, stderr = child.communicate(timeout=60)
    assert child.returncode == 2 and arguments[0] in stderr.splitlines()[-1]
    assert not (tmp_path / "cukeep-gpu-report.txt").exists()


def test_the_kit_asks_no_more_of_the_system_than_the_library_does(kit):
    def newest(file, library):
        versions = re.findall(rf"\b{library}_([\d.]+)", attempt("objdump", "--private-headers", file).stdout)
        return max((tuple(map(int, version.split("."))) for version in versions), default=())

    package = kit / "cukeep"
    programs, hooks = sorted(package.glob("bin/*")), package / "lib/libcukeep_hooks.so"
    assert [newest(program, "GLIBCXX") for program in programs] == [(), ()]
    assert () < newest(hooks, "GLIBCXX") <= (3, 4, 29)  # GCC 11's, as in the oldest systems that have glibc 2.34
    for file in [*programs, hooks, *package.glob("_core*.so")]:
        assert () < newest(file, "GLIBC") <= newest(package / "lib/libcukeep.so.1", "GLIBC"), file
