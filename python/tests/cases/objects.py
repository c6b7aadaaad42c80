"""What all classes have in common."""

import copy
import gc
import pickle
import sys
import threading
import weakref
from ctypes import c_uint64

from support import cuda, eventually, native, noted, raises, stall

import cukeep
from cukeep import HOST
from cukeep import ctypes as raw


def one_of_each():
    allocator = cukeep.Allocator(HOST)
    return [
        *(cukeep.Stream(HOST), cukeep.Event(HOST), cukeep.Buffer(8, allocator=allocator), allocator),
        *(cukeep.PoolAllocator(allocator), cukeep.Handle("cublas"), cukeep.adopt(1, None)),
        *(cukeep.adopt(1, lambda pointer: None), cukeep.Runtime("plugin"), cukeep.Hold()),
    ]


def test_close_twice_and_use_after_close():
    for each in one_of_each():
        with each as entered:
            assert entered is each and not each.closed and weakref.ref(each)() is each
            assert repr(each).startswith(f"<{type(each).__name__} id={each.id:#x}")
        each.close()
        assert each.closed and repr(each) == f"<{type(each).__name__} closed>"
        for use in (each.clone, each.__enter__, lambda each=each: each.id, lambda each=each: each.device):
            with raises(cukeep.StaleError, "is closed"):
                use()
    cukeep.flush()
    assert (cukeep.get_counters().live, cukeep.get_counters().stale_destroys) == (0, 0)


def test_a_closed_argument_is_not_taken_for_the_default():
    stream, runtime = cukeep.Stream(HOST), cukeep.Runtime("plugin")
    allocator = cukeep.Allocator(HOST)
    stream.close()
    runtime.close()
    with raises(cukeep.StaleError):
        cukeep.Buffer(8, allocator=allocator, stream=stream)
    with raises(cukeep.StaleError):
        runtime.shutdown()
    allocator.close()
    with raises(cukeep.StaleError):
        cukeep.device_set_allocator(HOST, allocator)
    assert not cukeep.is_exiting()


def test_a_copy_is_a_clone_and_pickling_is_refused():
    for each in one_of_each():
        clones = [each.clone(), copy.copy(each), copy.deepcopy(each), type(each).from_id(each.id)]
        assert len({each.id, *(clone.id for clone in clones)}) == 5
        assert {type(clone).__name__ for clone in clones} == {type(each).__name__}
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            with raises(TypeError, "in this process only"):
                pickle.dumps(each, protocol)
        each.close()
        assert all("unusable" not in repr(clone) for clone in clones)


def test_a_subclass_keeps_its_attributes_in_a_copy():
    class Named(cukeep.Stream):
        def __init__(self, name):
            super().__init__(HOST)
            self.name = name

    first = Named("upload")
    second = copy.copy(first)
    assert (type(second), second.name, second.native) == (Named, "upload", first.native)


def test_reprs():
    buffer = cukeep.Buffer(100, allocator=cukeep.Allocator(1))
    assert repr(buffer) == f"<Buffer id={buffer.id:#x} device=1 data={buffer.data:#x} size=100>"
    runtime = cukeep.Runtime("plugin")
    handle = cukeep.adopt(0xAB, None, runtime=runtime)
    assert repr(handle) == f"<Handle id={handle.id:#x} native=0xab>" and handle.device is None
    runtime.shutdown()
    assert repr(handle).endswith("unusable: RuntimeDownError>")
    assert "device=HOST" in repr(cukeep.Event(HOST))


def test_each_status_has_its_exception():
    statuses = {name: value for name, value in vars(raw).items() if name.startswith("CUKEEP_ERROR_")}
    assert len(statuses) >= 11
    for name, status in statuses.items():
        kind = getattr(cukeep, name.removeprefix("CUKEEP_ERROR_").title().replace("_", "") + "Error")
        assert issubclass(kind, cukeep.Error) and kind.status == status
    cuda.cusim_fail_call(b"cuStreamCreateWithPriority", c_uint64(1), 999, 0)
    with raises(cukeep.VendorError, "cukeep_stream_create") as caught:
        cukeep.Stream()
    again = pickle.loads(pickle.dumps(caught[0]))
    assert (type(again), again.vendor_code, str(again)) == (cukeep.VendorError, 999, str(caught[0]))
    with raises(cukeep.UnavailableError):
        cukeep.Stream(7)
    with raises(cukeep.InvalidIdError):
        cukeep.Stream.from_id(12345)


def test_bad_arguments():
    allocator = cukeep.Allocator(HOST)
    for size, kind in ((-1, ValueError), (2**64, ValueError), (1.5, TypeError), (None, TypeError), ("1 x", ValueError)):
        with raises(kind):
            cukeep.Buffer(size, allocator=allocator)
    with raises(MemoryError):
        cukeep.Buffer(2**62, allocator=allocator)
    with raises(TypeError, "Stream.borrow"):
        cukeep.Buffer(8, allocator=allocator, stream=0)
    with raises(TypeError):
        cukeep.PoolAllocator(None)
    with raises(ValueError, "null character"):
        cukeep.Runtime("a\0b")
    with raises(TypeError):
        cukeep.Object()
    with raises(cukeep.StaleError):
        cukeep.Stream.__new__(cukeep.Stream).synchronize()
    assert [cukeep.parse_size(text) for text in ("4GiB", "4 gb", "50%")] == [4 << 30, 4 * 10**9, 1 << 29]


def test_close_is_prompt_and_a_drop_is_queued():
    cukeep.adopt(1, native.note).close()
    assert noted() == [1]
    threads = []
    cukeep.adopt(2, lambda pointer: threads.append(threading.get_ident()))
    eventually(lambda: threads)
    assert threads != [threading.get_ident()]


def test_depend_and_hold():
    parent, child = cukeep.adopt(1, native.note), cukeep.adopt(2, native.note)
    child.depend(parent)
    with raises(cukeep.InvalidArgumentError):
        parent.depend(child)
    child.undepend(parent)
    with cukeep.Hold():
        parent.close()
        with raises(cukeep.BusyError):
            cukeep.flush()
        assert noted() == [] and cukeep.get_counters().queued == 1
    cukeep.flush()
    assert noted() == [1]


def test_runtimes():
    for release, expected in ((False, []), (True, [2, 1])):
        runtime = cukeep.Runtime("plugin")
        parent = cukeep.adopt(1, native.note, runtime=runtime)
        child = cukeep.adopt(2, native.note, parents=[parent])
        runtime.shutdown(release=release)
        with raises(cukeep.RuntimeDownError):
            cukeep.adopt(4, None, runtime=runtime)
        child.close()
        assert noted() == expected
    kept = cukeep.adopt(3, native.note)
    cukeep.shutdown(release=True)
    assert noted() == [2, 1, 3] and cukeep.is_exiting()
    with raises(cukeep.ExitingError):
        cukeep.Stream(HOST)
    kept.close()


def test_streams_and_events():
    for device in (HOST, 0):
        stream, other = cukeep.Stream(device, non_blocking=True), cukeep.Stream.lease(device)
        start, end = cukeep.Event(device, timing=True), cukeep.Event(device, timing=True)
        order = []
        start.record(stream)
        resume = stall(stream)
        stream.enqueue(order.append, "first")
        end.record(stream)
        other.wait_event(end)
        other.enqueue(order.append, "second")
        assert not (stream.query() or end.query() or order)
        resume()
        other.synchronize()
        end.synchronize()
        assert order == ["first", "second"] and end.query() and start.elapsed(end) >= 0 and end.native


def test_copy_and_fill_check_their_bounds():
    stream = cukeep.Stream(HOST)
    small, large = cukeep.Buffer(4, stream=stream), cukeep.Buffer(8, stream=stream)
    stream.fill(small, 1)
    stream.fill(large.data, 2, 8)
    stream.copy(large, small)
    stream.synchronize()
    assert bytes(large) == b"\1\1\1\1\2\2\2\2"
    with raises(cukeep.InvalidArgumentError, "do not fit"):
        stream.copy(small, large)
    with raises(TypeError, "needs a size"):
        stream.fill(large.data, 0)


def test_close_races_with_use():
    sys.setswitchinterval(1e-5)
    stream, failures = cukeep.Stream(HOST), []
    threading.excepthook = failures.append
    allocator = cukeep.Allocator(HOST)

    def use(buffer, started):
        with raises(cukeep.StaleError):
            while True:
                stream.fill(buffer, 1)
                memoryview(buffer)[0]
                started.set()
        buffer.close()

    for _ in range(30):
        buffer, started = cukeep.Buffer(256, allocator=allocator), threading.Event()
        threads = [threading.Thread(target=use, args=(buffer, started)) for _ in range(2)]
        for thread in threads:
            thread.start()
        started.wait(30)
        buffer.close()
        for thread in threads:
            thread.join()
    gc.collect()
    cukeep.flush()
    counters = cukeep.get_counters()
    assert (failures, counters.live, counters.stale_destroys) == ([], 2, 0), (failures, counters)
