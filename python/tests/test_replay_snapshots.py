"""python -m cukeep replay on PyTorch's memory snapshots, and on pickles that are none."""

import functools
import gzip
import json
import pickle
import re
import struct
from xml.etree import ElementTree

import pytest
from pythontest import TESTS, on_wheel
from replaytest import OURS, REPLAY, MiB, assert_refused, figures, replay, summary

# fixtures/record_pytorch.py describes them. Every later release must read them.
WHOLE, WRAPPED = TESTS / "fixtures/pytorch-whole.pickle", TESTS / "fixtures/pytorch-wrapped.pickle"
STATISTICS = json.loads((TESTS / "fixtures/pytorch.json").read_text())
BYTES = WHOLE.read_bytes()


def save(folder, content):
    (folder / "dump").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    return folder / "dump"


def skipping(*actions):
    """As PyTorch's skip_actions leaves it."""
    content = pickle.loads(BYTES)
    content["device_traces"][0] = [each for each in content["device_traces"][0] if each["action"] not in actions]
    return content


def with_entry(entry):
    content = pickle.loads(BYTES)
    content["device_traces"][0].append(entry)
    return content


def numbers(pattern, result):
    return tuple(int(each.replace(",", "")) for each in re.search(pattern, result.stdout, re.MULTILINE).groups())


def pytorchs(result):
    return numbers(r"^PyTorch, as recorded +\S+ \w+ +([\d,]+) +\S+ +(\d+) +(\d+) +-$", result)


def live(result):
    return numbers(r"at the peak \(([\d,]+) bytes", result)[0]


@functools.cache
def original():
    result = replay(WHOLE)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("device", [0, 1])
def test_the_figures_are_pytorchs_own(device):
    result, expected = replay(WHOLE, options=[f"--device={device}"]), STATISTICS["whole"][device]
    assert result.returncode == 0 and f" entries of device {device}, " in result.stdout
    assert live(result) == expected["requested_bytes.all.peak"] < figures(result)["pool"].peak
    assert pytorchs(result) == tuple(
        expected[key] for key in ("reserved_bytes.all.peak", "num_device_alloc", "num_device_free")
    )
    assert device == 0 or result.stderr == ""


def test_on_each_python_without_pytorch(python):
    result = on_wheel(python, "-S", "-W", "error", "-m", "cukeep", "replay", WHOLE)
    assert (summary(result), result.stderr) == (summary(original()), original().stderr)
    assert " of device 0, with 23 allocations on 2 streams" in result.stdout
    devices, pools, failure = result.stderr.splitlines()
    assert devices.endswith("devices 0, 1 have a history; --device chooses another than 0")
    assert "PyTorch held 12.00 MiB in the private pools" in pools
    index = int(re.search(r", entry (\d+): an allocation failed", failure)[1])
    assert pickle.loads(BYTES)["device_traces"][0][index]["action"] == "oom"


def test_a_wrapped_history_of_expandable_segments_gets_its_start_from_the_dump():
    result, expected = replay(WRAPPED), STATISTICS["wrapped"][0]
    assert live(result) == expected["requested_bytes.all.peak"] and "7.00 MiB at the end" in result.stdout
    assert pytorchs(result)[0] == expected["reserved_bytes.all.peak"]
    assert result.stderr.count("\n") == 1 and "the history begins with " in result.stderr


def test_a_block_is_live_until_its_free_completes(tmp_path):
    steps = ("alloc", 512), ("free_requested", 512), ("alloc", 1024), ("free_completed", 512), ("free_completed", 1024)
    entries = [{"action": action, "addr": address, "size": 100, "stream": 0} for action, address in steps]
    assert live(replay(save(tmp_path, {"segments": [], "device_traces": [entries]}))) == 200


SAME = {
    **{f"protocol {number}": pickle.dumps(pickle.loads(BYTES), number) for number in (2, 3, 5)},
    "a line end after it": BYTES + b"\r\n",
    "further fields": pickle.loads(BYTES) | {"host_traces": [], "notes": {"step": 3}},
    "no requests to free": skipping("free_requested"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_result(name, tmp_path):
    result = replay(save(tmp_path, SAME[name]))
    assert (live(result), figures(result), pytorchs(result)) == (
        live(original()),
        figures(original()),
        pytorchs(original()),
    )


def test_requests_to_free_serve_where_completions_are_skipped(tmp_path):
    assert figures(replay(save(tmp_path, skipping("free_completed")))) == figures(original())


def test_a_pipe_and_a_folder_with_another_pickle_module(tmp_path):
    result = on_wheel("sh", "-c", 'cat "$0" | "$@" -', WHOLE, *REPLAY)
    assert summary(result) == summary(original())
    (tmp_path / "pickle.py").write_text("raise SystemExit(9)")
    program = "import sys; del sys.path[0]; import runpy; runpy.run_module('cukeep', run_name='__main__')"
    assert summary(on_wheel(REPLAY[0], "-c", program, "replay", WHOLE, cwd=tmp_path)) == summary(original())


def test_running_out_and_the_plot(tmp_path):
    result = replay(WHOLE, "pool", "arena(1MiB)", options=["--plot", tmp_path / "plot.svg"])
    assert result.returncode == 1 and '"arena(1MiB)" ran out of memory at entry ' in result.stdout
    texts = {each.text for each in ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}text")}
    assert texts >= {"reserved by PyTorch, as recorded", "Entry of the history"}


WARNED = {
    "PyTorch's footprint is not shown": skipping("segment_free"),
    "begins with 0 B live in 0 blocks and ": skipping("segment_alloc"),
    "disagree on 1 block": with_entry({"action": "alloc", "addr": 512, "size": 8, "stream": 0}),
    "entries of an unknown kind are left out: \\x1bnew": with_entry({"action": "\x1bnew"}),
}


@pytest.mark.parametrize("warning", WARNED)
def test_a_warning(warning, tmp_path):
    result = replay(save(tmp_path, WARNED[warning]))
    assert result.returncode == 0 and warning in result.stderr
    assert ("PyTorch, as recorded" in result.stdout) == ("not shown" not in warning)


NO_HISTORY = "no history to replay; call torch.cuda.memory._record_memory_history"
SEGMENTS, TRACES = pickle.loads(BYTES)["segments"], pickle.loads(BYTES)["device_traces"]
REFUSED = {
    "never recorded": ({"segments": SEGMENTS, "device_traces": [[], []]}, NO_HISTORY),
    "only the state": ({"segments": SEGMENTS, "device_traces": [TRACES[0][-1:], []]}, NO_HISTORY),
    "only the segments": (SEGMENTS, NO_HISTORY),
    "no allocations": (skipping("alloc"), "a second time, so entries are missing; record without skip_actions"),
    "no frees": (skipping("free_requested", "free_completed"), "a second time, so entries are missing"),
    "another pickle": ({"weights": [1.0]}, "no PyTorch memory snapshot"),
    "a missing field": (with_entry({"action": "alloc"}), "a field 'addr' is missing"),
    "a negative size": (with_entry({"action": "oom", "size": -1}), "not laid out as PyTorch's snapshots are"),
    "no entry": (with_entry(None), "not laid out as PyTorch's snapshots are"),
    "cut off": (BYTES[:-99], "cut off or damaged"),
    "one byte": (BYTES[:1], "cut off or damaged"),
    "copied as text": (BYTES.replace(b"\n", b"\r\n"), "cut off or damaged"),
    "appended to": (BYTES * 2, "goes on after its first pickle"),
    "compressed": (gzip.compress(BYTES, mtime=0), "decompress an archive into a pipe"),
    "json": (json.dumps(pickle.loads(BYTES)).encode(), "must be the pickle that _dump_snapshot writes"),
    "long json": (json.dumps(TRACES * 9).encode(), "must be the pickle that _dump_snapshot writes"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal(name, tmp_path):
    content, message = REFUSED[name]
    assert_refused(replay(save(tmp_path, content)), message)


def test_a_device_that_is_not_there():
    assert_refused(replay(WHOLE, options=["--device=-1"]), "no history for device -1, only for 0, 1")
    assert_refused(replay(OURS, options=["--device=0"]), "cukeep.csv is none")


@pytest.mark.parametrize(
    "call",
    [b"cos\nmkdir\n(Vmade\ntR", b"\x8c\x02os\x8c\x05mkdir\x93(Vmade\ntR", b"(Vmade\nios\nmkdir\n"],
    ids=["GLOBAL", "STACK_GLOBAL", "INST"],
)
def test_nothing_that_a_pickle_names_is_run(call, tmp_path):
    result = replay(save(tmp_path, b"\x80\x04" + call + b"."), cwd=tmp_path)
    assert not (tmp_path / "made").exists()
    assert_refused(result, "it names os.mkdir, which is not loaded")


SHARED_BLOCKS = {"device": 0, "address": 0, "total_size": 0, "blocks": [{"state": "inactive", "size": 0}] * 99_999}
# Without the limits, none takes more than 2 GiB.
EXPANDING = {
    "a far place in the memo": (b"\x80\x04Nr" + struct.pack("<I", 1 << 26) + b".", "ran out of memory"),
    "a set for each byte": (b"\x80\x04" + b"\x8f" * 2 * MiB + b".", "ran out of memory"),
    "a key that doubles 99 times": (b"\x80\x04})" + b"2\x86" * 99 + b"Ns.", "ran out of time"),
    "a key a million deep": (b"\x80\x04})" + b"\x85" * MiB + b"Ns.", "damaged"),
    "segments that share blocks": ({"segments": [SHARED_BLOCKS] * 99_999, "device_traces": TRACES}, "ran out of time"),
}


@pytest.mark.parametrize("name", EXPANDING)
def test_a_small_pickle_that_expands(name, tmp_path):
    content, message = EXPANDING[name]
    assert_refused(replay(save(tmp_path, content), timeout=60), message)


def test_a_long_history_gets_the_memory_that_it_needs_unless_the_process_may_not(tmp_path):
    entries = [
        {"action": action, "addr": 512 * index, "size": 1000, "stream": 0, "time_us": index, "frames": []}
        for index in range(1, 200_000)
        for action in ("alloc", "free_requested", "free_completed")
    ]
    dump = save(tmp_path, {"segments": [], "device_traces": [entries]})
    assert replay(dump).stdout.startswith("599,997 entries of device 0, with 199,999 allocations")
    limited = on_wheel("sh", "-c", 'ulimit -v 200000 && exec "$@"', "sh", *REPLAY, dump)
    assert_refused(limited, "more memory than this process may have")


def test_the_limit_on_the_size(tmp_path):
    with save(tmp_path, BYTES).open("ab") as file:
        file.truncate((2 << 30) + 1)
    assert_refused(replay(tmp_path / "dump"), "over the limit of 2.00 GiB")
    # Each piece is a string of 1 MiB that is dropped again.
    writer = (
        "import os\nos.write(1, b'\\x80\\x04')\npiece = b'B\\0\\0\\x10\\0' + bytes(1 << 20) + b'0'\n"
        "while True: os.write(1, piece)"
    )
    endless = on_wheel("sh", "-c", '"$1" -c "$0" 2>/dev/null | "$@" -', writer, *REPLAY)
    assert_refused(endless, "over the limit of 2.00 GiB")
