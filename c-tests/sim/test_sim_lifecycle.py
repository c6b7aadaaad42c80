"""Teardown, fork, host functions, dead handles, contexts, reset and faults."""

import ctypes
import os
import threading

import pytest
from simtest import (
    ALL,
    POOL_MEMORY,
    STREAM,
    address,
    alloc,
    attempt,
    callback,
    cu,
    first,
    last,
    load,
    new_stream,
    on_thread,
    recorded,
    sim,
    sim64,
    stall,
    start,
    violations,
)


def call_at_exit(registered):
    def register(now):
        if now == registered:
            load("libc.so.6")["__cxa_atexit"](load("libcuda.so.1").cuCtxSynchronize, None, None)

    register("before init")
    start()
    register("after init")
    if os.environ["CUSIM_TEARDOWN"] == "late":
        sim.register_teardown()
    register("last")


@pytest.mark.parametrize(
    ("style", "too_early"),
    [("load", []), ("fini", []), ("init", ["before init"]), ("late", ["before init", "after init"])],
)
def test_exit_handlers_registered_before_teardown_run_after_it(style, too_early):
    for registered in ["before init", "after init", "last"]:
        expected = ["teardown"] if registered in too_early else []
        assert violations(call_at_exit, registered, CUSIM_TEARDOWN=style) == expected


def exit_during_a_call():
    start()
    if os.environ["CUSIM_TEARDOWN"] == "late":
        sim.register_teardown()
    sim.set_hook(b"cuCtxSynchronize", address(load("libc.so.6").sleep), 1000)
    threading.Thread(target=attempt.CtxSynchronize, daemon=True).start()
    while sim64.call_count(b"cuCtxSynchronize") == 0:
        os.sched_yield()


@pytest.mark.parametrize("style", ["load", "init", "late", "fini"])
def test_a_call_that_overlaps_teardown(style):
    assert violations(exit_during_a_call, CUSIM_TEARDOWN=style) == ["teardown"]


def init_in_child(parent_used_cuda):
    first(cu.DriverGetVersion)
    if parent_used_cuda:
        start()
    if os.fork() == 0:
        os._exit(attempt.Init(0))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == (3 if parent_used_cuda else 0)
    start()


def test_fork():
    assert violations(init_in_child, True) == ["fork"]
    assert violations(init_in_child, False) == []


def in_host_function(calls_cuda):
    start()
    stream, results = new_stream(), []
    action = (lambda: attempt.StreamQuery(stream)) if calls_cuda else (lambda: sim.is_alive(STREAM, stream))
    cu.LaunchHostFunc(stream, callback(lambda _: results.append(action())))
    cu.StreamAddCallback(stream, callback(lambda *_: results.append(action()), 3), 0, 0)
    cu.StreamSynchronize(stream)
    assert results == [800 if calls_cuda else 1] * 2


def test_host_function():
    assert violations(in_host_function, True) == ["host-function"] * 2
    assert violations(in_host_function, False) == []


def destroy_each(after):
    start(1)
    things = [(attempt.StreamDestroy_v2, new_stream()), (attempt.EventDestroy_v2, recorded(0))]
    things.append((attempt.MemFree_v2, alloc()))

    def destroy_all(succeeds=False):
        assert [destroy(thing) == 0 for destroy, thing in things] == [succeeds] * 3

    {
        "nothing": lambda: destroy_all(succeeds=True),
        "destroy": lambda: (destroy_all(succeeds=True), destroy_all()),
        "reset": lambda: (cu.DevicePrimaryCtxReset_v2(1), start(1), destroy_all()),
        "last release": lambda: (cu.DevicePrimaryCtxRelease_v2(1), start(1), destroy_all()),
        "changing device": lambda: (start(0), destroy_all()),
        "changing thread": lambda: on_thread(destroy_all),
    }[after]()
    assert sim.context_was_created(0) == (after == "changing device")


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("nothing", []),
        *((after, ["dead-handle", "dead-handle", "bad-free"]) for after in ["destroy", "reset", "last release"]),
        *((after, ["wrong-context"] * 3) for after in ["changing device", "changing thread"]),
    ],
)
def test_dead_handles_and_wrong_contexts(after, expected):
    assert violations(destroy_each, after) == expected


def context_stack():
    one, zero = start(1), start(0)
    cu.CtxPushCurrent_v2(one)
    assert first(cu.CtxGetDevice) == 1
    on_thread(lambda: first(cu.CtxGetCurrent) == 0 or os.abort())
    assert first(cu.CtxPopCurrent_v2) == one and first(cu.CtxGetCurrent) == zero
    cu.CtxSetCurrent(0)
    assert attempt.CtxPopCurrent_v2(0) == attempt.CtxSynchronize() == attempt.StreamSynchronize(0) == 201


def test_context_stack():
    assert violations(context_stack) == []


def reset():
    context = start()
    old = (new_stream(), recorded(0), alloc())
    ids = (last(cu.CtxGetId, context), last(cu.StreamGetId, old[0]))
    pooled = first(cu.MemAllocAsync, 512, old[0])
    cu.DevicePrimaryCtxReset_v2(0)
    assert last(cu.DevicePrimaryCtxGetState, 0, ctypes.byref(ctypes.c_uint())) == 0
    assert attempt.CtxSynchronize() == 709 and sim.context_retain_count(0) == 1
    assert sim64.live_count(ALL) == sim64.live_count(POOL_MEMORY) == 1 and sim64.bytes_in_use(0) == 512
    assert start() == context and (new_stream(), recorded(0), alloc()) == old
    assert last(cu.CtxGetId, context) not in ids and last(cu.StreamGetId, old[0]) not in ids
    cu.MemFreeAsync(pooled, 0)


def test_reset_reuses_addresses_but_not_ids_and_spares_pool_memory():
    assert violations(reset) == []


def fault(by_kernel):
    start()
    stream, memory, seen = new_stream(), alloc(), []
    ptx = b".version 7.0\n.target sm_50\n.visible .entry idle() { ret; }\n.visible .entry fail()\n{ trap; }"
    module = first(cu.ModuleLoadData, ptx)

    def launch(name):
        cu.LaunchKernel(first(cu.ModuleGetFunction, module, name), 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)

    launch(b"idle")
    cu.StreamSynchronize(stream)
    other, done = new_stream(), threading.Event()
    resume = stall(other)
    cu.StreamWaitEvent(stream, recorded(other), 0)
    if by_kernel:
        launch(b"fail")
    cu.LaunchHostFunc(stream, callback(lambda _: seen.append("host function")))
    cu.StreamAddCallback(stream, callback(lambda _, status, __: (seen.append(status & 0xFFFF), done.set())[0], 3), 0, 0)
    code = 719 if by_kernel else 700
    if not by_kernel:
        sim.inject_fault(0, code)
    resume()
    done.wait()
    assert seen == [code]
    assert attempt.StreamSynchronize(stream) == attempt.MemFree_v2(memory) == attempt.StreamDestroy_v2(other) == code
    start(1)
    cu.CtxSynchronize()
    cu.DevicePrimaryCtxReset_v2(0)
    start(0)
    cu.CtxSynchronize()


@pytest.mark.parametrize("by_kernel", [False, True])
def test_a_fault_sticks_to_its_device_until_reset(by_kernel):
    assert violations(fault, by_kernel) == []
