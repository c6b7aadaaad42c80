"""Stream capture in its three modes, and the replay of graphs."""

import ctypes

import pytest
from simtest import (
    ALL,
    GLOBAL,
    LEGACY,
    RELAXED,
    THREAD_LOCAL,
    alloc,
    attempt,
    callback,
    cu,
    first,
    last,
    new_stream,
    on_thread,
    recorded,
    sim64,
    start,
    violations,
    write,
)


def free_during_capture(capture_mode, thread_mode, same_thread):
    start()
    stream, memory, graph = new_stream(), alloc(), ctypes.c_void_p()
    cu.StreamBeginCapture_v2(stream, capture_mode)

    def free():
        start()
        cu.ThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(thread_mode)))
        attempt.MemFree_v2(memory)

    free() if same_thread else on_thread(free)
    result = attempt.StreamEndCapture(stream, ctypes.byref(graph))
    assert (result, bool(graph)) == ((901, False) if sim64.violation_count() else (0, True))


@pytest.mark.parametrize("same_thread", [True, False])
@pytest.mark.parametrize("thread_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("capture_mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_modes(capture_mode, thread_mode, same_thread):
    modes = (capture_mode, thread_mode)
    prohibited = RELAXED not in modes if same_thread else modes == (GLOBAL, GLOBAL)
    assert violations(free_during_capture, *modes, same_thread) == ["capture"] * prohibited


def during_relaxed_capture(action):
    start()
    stream, other = new_stream(blocking=action == "legacy beside blocking"), new_stream()
    pooled, old = first(cu.MemAllocAsync, 256, other), recorded(other)
    cu.StreamBeginCapture_v2(stream, RELAXED)
    result = {
        "synchronize the context": attempt.CtxSynchronize,
        "query the stream": lambda: attempt.StreamQuery(stream),
        "destroy the stream": lambda: attempt.StreamDestroy_v2(stream),
        "query a captured event": lambda: attempt.EventQuery(recorded(stream)),
        "wait for an old event": lambda: attempt.StreamWaitEvent(stream, old, 0),
        "free old memory on it": lambda: attempt.MemFreeAsync(pooled, stream),
        "legacy beside blocking": lambda: attempt.EventRecord(old, LEGACY),
        "legacy beside non-blocking": lambda: attempt.EventRecord(old, LEGACY),
        "query an old event": lambda: attempt.EventQuery(old),
        "free old memory elsewhere": lambda: attempt.MemFreeAsync(pooled, other),
        "destroy another stream": lambda: attempt.StreamDestroy_v2(other),
    }[action]()
    assert last(cu.StreamIsCapturing, stream) == (2 if result else 1)


@pytest.mark.parametrize(
    ("action", "breaks"),
    [
        ("synchronize the context", True),
        ("query the stream", True),
        ("destroy the stream", True),
        ("query a captured event", True),
        ("wait for an old event", True),
        ("free old memory on it", True),
        ("legacy beside blocking", True),
        ("legacy beside non-blocking", False),
        ("query an old event", False),
        ("free old memory elsewhere", False),
        ("destroy another stream", False),
    ],
)
def test_what_breaks_even_a_relaxed_capture(action, breaks):
    assert violations(during_relaxed_capture, action) == ["capture"] * breaks


def fork_a_capture(join):
    start()
    stream, side, memory = new_stream(), new_stream(), alloc()
    cu.StreamBeginCapture_v2(stream, GLOBAL)
    cu.StreamWaitEvent(side, recorded(stream), 0)
    write(side, memory)
    if join:
        cu.StreamWaitEvent(stream, recorded(side), 0)
    assert attempt.StreamEndCapture(stream, ctypes.byref(ctypes.c_void_p())) == (0 if join else 904)
    assert last(cu.StreamIsCapturing, side) == 0


@pytest.mark.parametrize("join", [True, False])
def test_a_forked_capture_must_join(join):
    assert violations(fork_a_capture, join) == []


def replay(free_first):
    start()
    stream, pinned, seen = new_stream(), first(cu.MemHostAlloc, 2, 0), []
    cu.StreamBeginCapture_v2(stream, GLOBAL)
    scratch = first(cu.MemAllocAsync, 2, stream)
    cu.MemsetD8Async(scratch, 9, 2, stream)
    cu.MemcpyDtoHAsync_v2(pinned, scratch, 2, stream)
    cu.MemFreeAsync(scratch, stream)
    cu.LaunchHostFunc(stream, callback(lambda _: seen.append(ctypes.string_at(pinned, 2))))
    graph = last(cu.StreamEndCapture, stream)
    assert last(cu.GraphGetNodes, graph, 0) == 5 and ctypes.string_at(pinned, 2) == bytes(2)
    executable = first(cu.GraphInstantiateWithFlags, graph, 0)
    cu.GraphDestroy(graph)
    if free_first:
        cu.MemFreeHost(pinned)
        assert attempt.GraphLaunch(executable, stream) != 0
        return
    cu.GraphLaunch(executable, stream)
    cu.GraphLaunch(executable, LEGACY)
    cu.GraphExecDestroy(executable)
    cu.CtxSynchronize()
    assert seen == [b"\x09\x09"] * 2
    cu.MemFreeHost(pinned)
    cu.StreamDestroy_v2(stream)
    assert sim64.live_count(ALL) == sim64.bytes_in_use(0) == 0


def test_replay():
    assert violations(replay, False) == []
    assert violations(replay, True) == ["bad-access"]
