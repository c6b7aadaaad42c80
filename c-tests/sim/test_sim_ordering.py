"""Races, frees and bounds: each mistake is reported whatever the timing, and its correct counterpart is not."""

import ctypes

import pytest
from simtest import (
    LEGACY,
    NOT_READY,
    PER_THREAD,
    alloc,
    attempt,
    callback,
    cu,
    first,
    new_stream,
    on_thread,
    read,
    recorded,
    sim,
    stall,
    start,
    violations,
    write,
)


def write_then_read(order):
    import threading

    start()
    a, b, c, memory = new_stream(), new_stream(), new_stream(), alloc()
    early = recorded(a)
    write(a, memory)
    late = recorded(a)
    signal = threading.Event()
    {
        "nothing": lambda: None,
        "early event": lambda: cu.StreamWaitEvent(b, early, 0),
        "early event synchronized": lambda: cu.EventSynchronize(early),
        "another stream synchronized": lambda: cu.StreamSynchronize(c),
        "another stream waits": lambda: cu.StreamWaitEvent(c, late, 0),
        "elapsed time": lambda: first(cu.EventElapsedTime_v2, early, late),
        "stream destroyed": lambda: cu.StreamDestroy_v2(a),
        "event": lambda: cu.StreamWaitEvent(b, late, 0),
        "event recorded anew": lambda: (cu.StreamWaitEvent(b, late, 0), cu.EventRecord(late, c)),
        "chain": lambda: (cu.StreamWaitEvent(c, late, 0), cu.StreamWaitEvent(b, recorded(c), 0)),
        "event query": lambda: cu.EventQuery(late),
        "stream query": lambda: cu.StreamQuery(a),
        "synchronize on another thread": lambda: on_thread(lambda: cu.StreamSynchronize(a)),
        "context synchronize": cu.CtxSynchronize,
        "host function signals": lambda: (cu.LaunchHostFunc(a, callback(lambda _: signal.set())), signal.wait()),
    }[order]()
    read(b, memory + 255, 1)
    cu.CtxSynchronize()


@pytest.mark.parametrize(
    "order",
    [
        "nothing",
        "early event",
        "early event synchronized",
        "another stream synchronized",
        "another stream waits",
        "elapsed time",
        "stream destroyed",
    ],
)
def test_what_orders_nothing(order):
    assert violations(write_then_read, order) == ["race"]


@pytest.mark.parametrize(
    "order",
    [
        "event",
        "event recorded anew",
        "chain",
        "event query",
        "stream query",
        "synchronize on another thread",
        "context synchronize",
        "host function signals",
    ],
)
def test_what_orders(order):
    assert violations(write_then_read, order) == []


def two_kinds_of_stream(one, other):
    start()
    streams = {"legacy": LEGACY, "null": 0, "per-thread": PER_THREAD, "non-blocking": new_stream()}
    streams |= {"blocking": new_stream(blocking=True), "blocking too": new_stream(blocking=True)}
    memory = alloc()
    write(streams[one], memory)
    write(streams[other], memory)


@pytest.mark.parametrize(
    ("one", "other", "ordered"),
    [
        ("legacy", "null", True),
        ("legacy", "blocking", True),
        ("legacy", "per-thread", True),
        ("legacy", "non-blocking", False),
        ("blocking", "blocking too", False),
        ("blocking", "per-thread", False),
    ],
)
def test_implicit_order(one, other, ordered):
    expected = [] if ordered else ["race"]
    assert violations(two_kinds_of_stream, one, other) == violations(two_kinds_of_stream, other, one) == expected


def per_thread_token_on_two_threads():
    start()
    memory = alloc()
    assert write(PER_THREAD, memory) == write(PER_THREAD, memory) == 0
    on_thread(lambda: (start(), write(PER_THREAD, memory)))


def test_each_thread_has_its_own_stream():
    assert violations(per_thread_token_on_two_threads) == ["race"]


def random_programs(seed):
    import random

    start()
    sim.print_violations(0)
    rng, verdicts = random.Random(seed), set()
    for _ in range(40):
        memory, host, log = alloc(64), set(), []  # sets of indices into the log of accesses
        before = {new_stream(blocking=blocking): (blocking, set()) for blocking in (True, True, False, False)}
        before[LEGACY] = (True, set())
        for _ in range(100):
            stream, other = rng.choices(list(before), k=2)

            def submit_to(stream, before=before):
                blocking, own = before[stream]
                implicit = [s for s, (b, _) in before.items() if b and blocking and LEGACY in (s, stream)]
                return own.union(*(before[s][1] for s in implicit))

            choice = rng.random()
            if choice < 0.3:
                cu.StreamWaitEvent(stream, recorded(other), 0)
                before[other][1].update(submit_to(other))
                before[stream][1].update(submit_to(stream), before[other][1])
            elif choice < 0.35 and stream != LEGACY:
                cu.StreamSynchronize(stream)
                host |= before[stream][1]
            elif choice < 0.45 and stream != LEGACY and not before[stream][0]:
                cu.StreamDestroy_v2(stream)
                del before[stream]
                before[new_stream()] = (False, set())
            else:
                begin, is_write = rng.randrange(64), rng.random() < 0.3
                end = min(64, begin + rng.randint(1, 16))
                known = host | submit_to(stream)
                races = any(i not in known and b < end and begin < e and (w or is_write) for i, b, e, w in log)
                assert (sim.touch(stream, memory + begin, end - begin, is_write) != 0) == races
                verdicts.add(races)
                if not races:
                    before[stream][1].update(submit_to(stream), {len(log)})
                    log.append((len(log), begin, end, is_write))
    assert verdicts == {False, True}


@pytest.mark.parametrize("seed", range(3))
def test_race_check_agrees_with_a_brute_force_model(seed):
    assert violations(random_programs, seed) == []


def free_after_use(kind, wait):
    start()
    a, b = new_stream(), new_stream()
    allocate, free = {
        "plain": (alloc, attempt.MemFree_v2),
        "pinned": (lambda: first(cu.MemHostAlloc, 4096, 0), attempt.MemFreeHost),
        "managed": (lambda: first(cu.MemAllocManaged, 4096, 1), attempt.MemFree_v2),
        "pool": (lambda: first(cu.MemAllocAsync, 4096, a), lambda memory: attempt.MemFreeAsync(memory, b)),
    }[kind]
    memory = allocate()
    read(a, memory)
    if wait:
        cu.StreamWaitEvent(b, recorded(a), 0) if kind == "pool" else cu.StreamSynchronize(a)
    assert (free(memory) == 0) == wait


@pytest.mark.parametrize("kind", ["plain", "pinned", "managed", "pool"])
def test_free_in_use(kind):
    assert violations(free_after_use, kind, False) == ["free-in-use"]
    assert violations(free_after_use, kind, True) == []


def misuse_memory(how):
    start()
    stream, live, freed = new_stream(), alloc(1000), alloc()
    cu.MemFree_v2(freed)
    assert write(stream, live + 999, 1) == 0
    result = {
        "past the end": lambda: write(stream, live + 999, 2),
        "fill freed": lambda: attempt.MemsetD8Async(freed, 0, 1, stream),
        "copy from freed": lambda: attempt.MemcpyAsync(live, freed, 1, stream),
        "before the allocation's turn": lambda: write(stream, first(cu.MemAllocAsync, 256, new_stream())),
        "free twice": lambda: attempt.MemFree_v2(freed),
        "free inside": lambda: attempt.MemFree_v2(live + 256),
        "free as pinned": lambda: attempt.MemFreeHost(alloc()),
    }[how]()
    assert result != 0


@pytest.mark.parametrize(
    ("how", "kind"),
    [
        ("past the end", "bad-access"),
        ("fill freed", "bad-access"),
        ("copy from freed", "bad-access"),
        ("before the allocation's turn", "race"),
        ("free twice", "bad-free"),
        ("free inside", "bad-free"),
        ("free as pinned", "bad-free"),
    ],
)
def test_misused_memory(how, kind):
    assert violations(misuse_memory, how) == [kind]


def stalled_stream():
    start()
    stalled, waiting, other, memory = new_stream(), new_stream(), new_stream(), alloc()
    pinned = first(cu.MemHostAlloc, 4, 0)
    resume = stall(stalled)
    cu.MemsetD8Async(memory, 7, 4, stalled)
    event = recorded(stalled)
    cu.StreamWaitEvent(waiting, event, 0)
    cu.MemcpyAsync(pinned, memory, 4, waiting)
    cu.StreamDestroy_v2(stalled)
    stall(other)()
    cu.StreamSynchronize(other)
    assert attempt.EventQuery(event) == attempt.StreamQuery(waiting) == NOT_READY
    assert ctypes.string_at(pinned, 4) == bytes(4)
    resume()
    cu.StreamSynchronize(waiting)
    assert ctypes.string_at(pinned, 4) == b"\7" * 4


def test_a_host_function_stalls_only_what_follows_it_even_after_destroy():
    assert violations(stalled_stream) == []


def at_scale():
    start()
    streams, memory = [new_stream() for _ in range(4)], alloc(256 * 100_000)
    for block in range(100_000):
        assert write(streams[block % 4], memory + 256 * block) == 0
    event, relay = recorded(streams[0]), callback(lambda _: None)
    for _ in range(10_000):
        stream = new_stream(blocking=True)
        cu.StreamWaitEvent(stream, event, 0)
        assert write(stream, memory) == 0
        cu.MemFreeAsync(first(cu.MemAllocAsync, 256, stream), stream)
        cu.EventRecord(event, stream)
        cu.StreamDestroy_v2(stream)
    assert write(streams[1], memory) != 0
    for _ in range(1000):
        cu.LaunchHostFunc(streams[2], relay)
    cu.CtxSynchronize()
    cu.MemFree_v2(memory)


def test_one_race_is_found_among_many_blocks_and_streams():
    assert violations(at_scale) == ["race"]
