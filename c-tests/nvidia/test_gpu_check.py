"""cukeep-gpu-check on the simulated driver, sound and spoiled."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from nvidiatest import BUILD, ROOT, attempt, cuda_include, false_claims

PROGRAM = BUILD / "bin/cukeep-gpu-check"
SIMULATED = [BUILD / "sim", BUILD / "sim/vendors"]


def check(*arguments, folders=SIMULATED, **settings):
    return attempt(PROGRAM, *arguments, folders=folders, **settings)


def sabotaged(plan, *arguments):
    return check(*arguments, LD_PRELOAD=str(BUILD / "test-libraries/libsabotage.so"), SABOTAGE=plan)


def mocked(*arguments, **settings):
    return check(*arguments, LD_PRELOAD=str(BUILD / "test-libraries/libmock_features.so"), **settings)


def rows(result):
    """The table, as {name: (verdict, report)}."""
    return {name: (verdict, text) for name, verdict, text in re.findall(r"^  (\S+) +(\w+) +(.*)", result.stdout, re.M)}


def test_everything_runs_and_passes_and_the_driver_is_named(tmp_path):
    result = mocked(CUDA_MPS_PIPE_DIRECTORY=str(tmp_path))
    table = rows(result)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert re.match(r"cukeep \S+ on Simulated device 0 \(device 0 of 2\), driver for CUDA \d+\.\d+, ", result.stdout)
    assert list(table) == check("--list").stdout.split()
    assert {verdict for verdict, _ in table.values()} == {"passed", "held", "answered"}
    assert {int(name[:2]) for name in table if name[0].isdigit()} == {2, 3, 5, 6, 7, 8, 9, 11, 12, 15, 20, 27, 28}
    assert result.stdout.endswith(f"\n{len(table)} passed, 0 failed, 0 skipped\n")
    # A question has either answer without failing. The stand-in's destroy synchronizes the device.
    assert table["relaxed-cuMemFree"] == ("answered", "leaves a capture valid")
    assert table["relaxed-cublasDestroy"][1].startswith("unsafe: ")
    assert table["relaxed-on-the-capture"][1].startswith("safe: none; unsafe: cuCtxSynchronize ")
    assert table["28-fragmentation"][1].endswith("a plain pool ran out")
    assert "pageable memory before it returns and pinned memory in stream order" in table["copies-of-host-memory"][1]


@pytest.mark.parametrize(
    ("quirk", "name", "usual", "then"),
    [
        ("unmap-waits", "virtual-unmap-waits", "does not wait", "cuMemUnmap waits"),
        ("map-waits", "virtual-map-waits", "does not wait", "a range waits"),
        ("larger-pages", "whole-pages", "takes 4194304, of 1100000 takes 2097152", "2200000 bytes takes 8388608"),
        ("free-locks", "queries-take-locks", "none of 7", "in cuMemFree, these wait: cuStreamIsCapturing"),
        ("free-locks", "frees-wait", "cuMemFree does not wait", "cuMemFree waits"),
    ],
)
def test_a_question_sees_either_answer(quirk, name, usual, then):
    for result, answer in [(mocked(name), usual), (mocked(name, MOCK_QUIRK=quirk), then)]:
        verdict, text = rows(result)[name]
        assert (result.returncode, verdict) == (0, "answered") and answer in text


@pytest.mark.parametrize(
    ("quirk", "name", "reason"),
    [
        ("hidden-green", "green-contexts-show", "stream 0 does not name it"),
        ("closed-pool", "pool-needs-peer-access", "gave the peer no access"),
        ("early-destructor", "graph-keeps-user-object", "it was destroyed while"),
        ("no-destructor", "graph-keeps-user-object", "was not destroyed"),
        ("no-destructor", "broken-capture-drops-object", "was not destroyed"),
        ("no-external-wait", "capture-waits-outside", "overtook"),
        ("id-per-stream", "fork-shares-capture", "another capture id"),
        ("graph-per-stream", "fork-shares-capture", "has another graph"),
        ("wait-adds-node", "join-adds-no-node", "4 nodes instead of 2"),
        (
            "retain-synchronizes",
            "relaxed-user-objects",
            "cuGraphRetainUserObject: on the capturing thread, the capture",
        ),
        ("destroy-synchronizes", "relaxed-cuStreamDestroy", "the capture broke"),
        ("destroy-synchronizes", "relaxed-side-stream", "the capture broke"),
        ("unmap-waits", "relaxed-virtual-memory", "cuMemUnmap: on the capturing thread, the capture broke"),
        ("exhaustion-synchronizes", "relaxed-virtual-memory", "cuMemCreate(too much): on the capturing thread"),
        ("release-unmaps", "virtual-outlives-handle", "cuMemSetAccess returned"),
        ("refuses-rdma", "virtual-takes-rdma-flag", "cuMemCreate returned CUDA_ERROR_INVALID_DEVICE"),
        ("few-addresses", "virtual-range-exceeds-card", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("closed-mapping", "virtual-opens-to-peer", "gave the peer no access"),
        ("access-replaces", "virtual-opens-to-peer", "closed it to its own device"),
        ("lost-at-reset", "virtual-survives-reset", "after a reset, cuMemUnmap returned"),
        ("early-destructor", "27-graph-memory", "a replay overwrote another owner's data"),
        ("early-destructor", "27-graph-virtual-memory", "a replay overwrote another owner's data"),
        ("no-destructor", "27-graph-memory", "did not come back"),
        ("no-destructor", "27-graph-virtual-memory", "did not come back"),
    ],
)
def test_a_quirk_fails_the_row_that_relies_on_its_absence(quirk, name, reason):
    result = mocked(name, MOCK_QUIRK=quirk)
    verdict, text = rows(result)[name]
    assert (result.returncode, verdict) == (1, "FAILED") and reason in text


def test_a_feature_that_the_driver_lacks_is_skipped_by_name():
    assert rows(mocked("green-contexts-show", CUSIM_HIDE="cuGreenCtxCreate")) == {
        "green-contexts-show": ("skipped", "this driver does not support cuGreenCtxCreate")
    }
    assert rows(check("context-event", CUSIM_HIDE="cuCtxRecordEvent")) == {
        "context-event-covers-destroyed": ("skipped", "this driver does not support cuCtxRecordEvent")
    }
    assert rows(mocked("virtual-takes-rdma-flag", MOCK_QUIRK="no-rdma")) == {
        "virtual-takes-rdma-flag": ("skipped", "the device has no RDMA for virtual memory")
    }


def test_every_row_of_virtual_memory_is_skipped_on_a_device_without_it():
    names = [name for name in check("--list").stdout.split() if "virtual" in name or name.startswith("28")]
    table = rows(mocked(*names, MOCK_QUIRK="no-virtual-memory"))
    assert list(table) == names != []
    assert all(verdict == "skipped" and "no virtual memory management" in text for verdict, text in table.values())


def test_the_later_declarations_agree_with_nvidias():
    """test_driver_signatures.py has the functions of CUDA 12.0, and the constants."""
    header = ROOT / "gpu-check/driver.h"
    functions = re.findall(r"^ +LATER\((\w+), (\d+),", header.read_text(), re.MULTILINE)
    assert functions
    claims = {name: f"agrees<decltype(gpu::Driver::{name}), PFN_{name}_v{version}>" for name, version in functions}
    structs = {
        ("DeviceResource", "CUdevResource"): {},
        ("Location", "CUmemLocation"): {"type": "type", "id": "id"},
        ("Access", "CUmemAccessDesc"): {"location": "location", "flags": "flags"},
        ("AllocationProperties", "CUmemAllocationProp"): {
            "type": "type",
            "location": "location",
            "is_rdma_capable": "allocFlags.gpuDirectRDMACapable",
        },
    }
    for (ours, theirs), fields in structs.items():
        claims[ours] = " && ".join(
            [f"{measure}(gpu::{ours}) == {measure}({theirs})" for measure in ("sizeof", "alignof")]
            + [f"offsetof(gpu::{ours}, {a}) == offsetof({theirs}, {b})" for a, b in fields.items()]
        )
    assert false_claims(f'#include "{header}"\n#include <cudaTypedefs.h>', claims, [cuda_include()]) == set()


@pytest.mark.parametrize("teardown", ["load", "fini"])
def test_the_hazards_at_exit_pass_with_other_teardowns(teardown):
    result = check("02", "03", CUSIM_TEARDOWN=teardown)
    assert [verdict for verdict, _ in rows(result).values()] == ["passed", "passed"], result.stdout


def test_what_cannot_be_tried_is_skipped_with_the_reason(tmp_path):
    (tmp_path / "control").touch()
    missing = {"CUKEEP_CUBLAS_PATH": str(tmp_path / "missing.so"), "CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)}
    result = check("06-wrong-device", "15", "20-late-cublas", CUSIM_DEVICES="1", **missing)
    table = rows(result)
    assert result.returncode == 0
    assert result.stdout.endswith("\n0 passed, 0 failed, 3 skipped\n")
    assert table["06-wrong-device"] == ("skipped", "needs two devices")
    assert "under MPS" in table["15-fault"][1]
    assert "cublas could not be loaded" in table["20-late-cublas"][1]


@pytest.mark.parametrize(
    ("plan", "name", "reason"),
    [
        ("cuMemFree 1", "06-wrong-thread", "a release failed"),
        ("cuCtxPopCurrent 0", "06-wrong-thread", "changed the thread's current context"),
        ("cuDevicePrimaryCtxReset 0", "07-reset", "not CUKEEP_ERROR_RUNTIME_DOWN"),
        ("cuStreamIsCapturing 0", "08-capture-cublas", "the capture broke"),
        ("cuStreamDestroy 1", "09-stream-callback", "a release failed"),
        ("cuStreamWaitEvent 0", "12-stream-dies-first", "cuMemsetD8Async failed"),
        ("cuLaunchKernel 0", "15-fault", "not CUKEEP_ERROR_VENDOR"),
        ("cublasCreate 1", "20-late-cublas", "cublasCreate_v2"),
        ("cuCtxGetId 0", "reset-changes-id", "kept its id"),
        ("cuCtxGetId 0", "current-context-id", "kept its id"),
        ("cuCtxGetDevice 0", "current-device-after-reset", "names another device"),
        ("cuEventSynchronize 0", "blocking-event-sleeps", "ended ahead of its stream"),
        ("cuStreamGetId 0", "stream-ids-are-new", "a destroyed one's id"),
        ("cuMemFreeAsync 1", "reset-spares-pools", "CUDA_ERROR_INVALID_VALUE"),
        ("cuLaunchHostFunc 0", "legacy-orders-per-thread", "overtook"),
        ("cuStreamIsCapturing 0", "legacy-reveals-capture", "not seen"),
        ("cuThreadExchangeStreamCaptureMode 0", "relaxed-cuMemPoolTrimTo", "the capture broke"),
        ("cuDevicePrimaryCtxReset 0", "reset-frees-memory", "outlived a reset"),
        ("cuCtxPushCurrent 0", "context-stack", "is there only once"),
        ("cuStreamGetCtx 0", "stream-names-context", "names another context"),
        ("cuLaunchHostFunc 0", "legacy-orders-blocking", "overtook"),
        ("cuStreamWaitEvent 0", "wait-outlives-event", "went on before"),
        ("cuStreamWaitEvent 0", "wait-across-devices", "went on before"),
        ("cuCtxRecordEvent 0", "context-event-covers-destroyed", "overtook"),
        ("cuEventElapsedTime 0", "event-results", "before the record returned CUDA_SUCCESS"),
        ("cuMemAlloc 1", "out-of-memory-passes", "gave CUDA_ERROR_INVALID_VALUE"),
        ("cuMemPrefetchAsync 801", "prefetch-refuses-plain", "CUDA_ERROR_NOT_SUPPORTED"),
        ("cuMemPoolTrimTo 0", "pool-keeps-until-trimmed", "a trim left"),
        ("cuMemPoolDestroy 1", "pool-dies-before-free", "cuMemPoolDestroy"),
        ("cuThreadExchangeStreamCaptureMode 0", "relaxed-other-calls", "cuEventSynchronize: "),
        ("cuStreamGetCaptureInfo 0", "capture-ids-differ", "shows no capture"),
        ("cuMemUnmap 0", "virtual-range-grows", "cuMemMap("),
        ("cuMemRelease 0", "virtual-outlives-handle", "the unmap gave back"),
        ("cuMemCreate 1", "virtual-out-of-memory-passes", "gave CUDA_ERROR_INVALID_VALUE"),
        ("cuMemCreate 2", "28-fragmentation", "with only 0 MiB in use"),
        ("cuMemUnmap 0", "28-fragmentation", "a release failed"),
        ("cusparseDestroy 1", "libraries-create", "the destroy of cusparse failed"),
        ("cuMemFree crash", "06-wrong-thread", "died: Killed"),
        ("cuMemFree print", "06-wrong-thread", "something was printed"),
    ],
)
def test_a_spoiled_driver_fails_the_check(plan, name, reason):
    result = sabotaged(plan, name)
    verdict, text = rows(result)[name]
    assert (result.returncode, verdict) == (1, "FAILED")
    assert reason in text


def test_a_hang_is_ended_and_the_rest_still_runs():
    result = sabotaged("cuLaunchKernel hang", "--time-limit", "3", "15", "reset-changes-id")
    table = rows(result)
    assert result.returncode == 1
    assert table["15-fault"] == ("FAILED", "timed out after 3 s")
    assert table["reset-changes-id"][0] == "held"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"CUSIM_DEVICES": "0"}, "CUDA_ERROR_NO_DEVICE"),
        ({"CUSIM_INIT_RESULT": "34"}, "CUDA_ERROR_STUB_LIBRARY"),
        ({"CUSIM_HIDE": "cuCtxGetId"}, "libcuda.so.1 has no cuCtxGetId"),
    ],
)
def test_an_unusable_driver_is_explained(settings, reason):
    result = check(**settings)
    assert (result.returncode, result.stdout) == (2, "")
    assert reason in result.stderr


def test_no_driver_is_explained(tmp_path):
    # The loader stops at this file, so the test is the same on a machine that has a driver.
    (tmp_path / "libcuda.so.1").touch()
    result = check(folders=[tmp_path])
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("cukeep-gpu-check: nothing was checked: no CUDA driver: ")


@pytest.mark.parametrize("arguments", [["--bad"], ["99"], ["--time-limit"], ["--time-limit", "1x"], ["--run", "0"]])
def test_bad_arguments_are_refused(arguments):
    result = check(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert arguments[-1] in result.stderr or arguments[0] in result.stderr


def test_the_installed_program_finds_the_library_in_a_moved_prefix(tmp_path):
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or "cmake"
    assert attempt(cmake, "--install", BUILD, "--prefix", tmp_path / "first").returncode == 0
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    program = prefix / "bin/cukeep-gpu-check"
    assert attempt(program, "07", folders=SIMULATED).returncode == 0
    assert f"libcukeep.so.1 => {prefix}/" in attempt("ldd", program).stdout
