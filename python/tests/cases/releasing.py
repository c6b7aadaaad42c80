"""The release policies, and the hazards that they answer, each beside a twin that shows the error."""

import ctypes
import gc
import sys
import threading
import time
import warnings
import weakref
from ctypes import c_size_t, c_void_p

from support import cuda, eventually, native, needs_gil, noted, output, raises, stall, twin, unraisable, use_context

import cukeep
from cukeep import HOST, Handle
from cukeep import ctypes as raw

POLICIES = ("background", "inline", "this_thread", "explicit")


def on_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_the_arguments_of_adopt():
    for release in ("later", None, 1, b"inline", []):
        with raises(cukeep.InvalidArgumentError, "'background', 'inline', 'this_thread', 'explicit'"):
            cukeep.adopt(1, native.note, release=release)
    for arguments, keywords in (
        ((1,), {}),
        ((1, None, ()), {}),
        ((1, None), {"native": 1}),
        ((1, None), {"policy": "inline"}),
        ((1, None), {"runtime": 0}),
    ):
        with raises(TypeError):
            cukeep.adopt(*arguments, **keywords)
    cukeep.flush()
    assert noted() == []
    # Words that are made at run time are not interned.
    cukeep.adopt(destructor=native.note, native=2, runtime=None, **{"RELEASE".lower(): "INLINE".lower()})
    assert noted() == [2]


def test_an_inline_drop_releases_at_once_through_any_owner():
    for release in ("inline", "this_thread"):
        for other in (lambda handle: handle, Handle.clone, lambda handle: Handle.from_id(handle.id)):
            seen, before = [], native.noted_count()
            for destructor in (native.note, seen.append):
                other(cukeep.adopt(1, destructor, release=release))
            assert (seen, native.noted_count()) == ([1], before + 1)


def test_an_inline_native_destructor_runs_without_the_gil():
    # sem_wait stands for a destructor that needs a Python thread to go on.
    libc, semaphore = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    for other in (lambda handle: handle, Handle.clone, lambda handle: Handle.from_id(handle.id)):
        assert libc.sem_init(semaphore, 0, 0) == 0
        handle = other(cukeep.adopt(ctypes.addressof(semaphore), libc.sem_wait, release="inline"))
        threading.Timer(0.05, libc.sem_post, [semaphore]).start()
        del handle


def test_an_inline_drop_in_a_cycle_and_under_an_exception():
    class Owner:
        def __init__(self):
            self.name, self.handle = "whole", cukeep.adopt(1, self.destroy, release="inline")

        def destroy(self, pointer):
            seen.append(self.name)

    seen = []
    owner = weakref.ref(Owner())
    gc.collect()
    assert seen == ["whole"] and owner() is None
    with raises(ZeroDivisionError):
        print(cukeep.adopt(2, seen.append, release="inline"), cukeep.adopt(3, native.note, release="inline"), 1 / 0)
    assert (seen, noted()) == (["whole", 2], [3])


def test_close_raises_only_what_its_own_destructor_raised():
    def fail(pointer):
        raise KeyError(pointer)

    errors = unraisable()
    for release in POLICIES[1:]:
        for other in (lambda handle: None, Handle.clone):
            with cukeep.adopt(1, fail, release=release) as parent:
                child = cukeep.adopt(2, fail, parents=[parent], release=release)
            if last := other(child):
                child.close()
            with raises(KeyError, "2"):
                (last or child).close()
            assert child.closed and errors.pop().args == (1,) and not errors
    cukeep.adopt(3, fail).close()
    cukeep.adopt(4, fail, release="inline")
    assert [error.args for error in errors] == [(3,), (4,)]


def test_flush_with_a_timeout():
    latch = threading.Event()
    cukeep.adopt(1, lambda pointer: latch.wait())
    for timeout in (0, 0.02):
        with raises(cukeep.BusyError):
            cukeep.flush(timeout)
    for timeout in (-1, float("nan")):
        with raises(cukeep.InvalidArgumentError, "timeout"):
            cukeep.flush(timeout)
    latch.set()
    cukeep.flush(timeout=float("inf"))
    assert cukeep.get_counters().live == 0


def test_a_loop_of_adoptions_lets_python_destructors_keep_up():
    seen = []
    for count in range(5000):
        cukeep.adopt(1, seen.append)
        assert count - len(seen) < 2500


@needs_gil("there is no GIL to keep")
def test_an_adoption_keeps_the_gil_while_the_queue_is_short():
    def spin():
        while running:
            turns.append(None)
            time.sleep(0)

    running, turns = True, []
    cukeep.adopt(1, native.note).close()
    sys.setswitchinterval(1000)
    threading.Thread(target=spin).start()
    before = len(turns)
    handles = [cukeep.adopt(1, native.note) for _ in range(20_000)]
    running = False
    assert len(turns) == before and handles


# Late release.


def allocate_in_a_loop(release):
    use_context()
    stream = cukeep.Stream()
    for _ in range(200):
        pointer = output(cuda.cuMemAllocAsync, c_size_t(600 << 20), c_void_p(stream.native))
        free = lambda address: cuda.cuMemFreeAsync(c_void_p(address), c_void_p(stream.native))  # noqa: E731
        cukeep.adopt(pointer, free, parents=[stream], runtime=cukeep.device_runtime(), release=release)


def test_a_loop_of_large_objects_needs_room_for_one():
    allocate_in_a_loop("inline")


@twin("AssertionError")
def test_twin_of_a_loop_whose_releases_come_late():
    allocate_in_a_loop("background")


# One slow destructor.


def test_a_slow_destructor_holds_up_no_other():
    peer, started, seen = threading.Event(), threading.Event(), []
    cukeep.adopt(1, lambda pointer: started.set() or peer.wait())
    assert started.wait(30)
    cukeep.adopt(2, seen.append)
    eventually(lambda: seen)
    cukeep.Handle("cublas").close()
    peer.set()


@twin("TimeoutError")
def test_twin_of_a_slow_destructor_on_the_only_cleanup_thread():
    from concurrent.futures import ThreadPoolExecutor

    cleanup = ThreadPoolExecutor(1)
    cleanup.submit(time.sleep, 0.5)
    cleanup.submit(native.note, 2).result(timeout=0.01)


# Wrong thread.


def drop_on_a_worker(own):
    threads = []
    owners = [own(lambda pointer=None: threads.append(threading.get_ident()))]
    on_thread(owners.clear)
    cukeep.poll()
    assert threads == [threading.get_ident()], "released on another thread"


def test_a_thread_bound_object_waits_for_its_thread():
    drop_on_a_worker(lambda destroy: cukeep.adopt(1, destroy, release="this_thread"))
    handles = []
    on_thread(lambda: handles.append(cukeep.adopt(1, native.note, release="this_thread")))
    handles.clear()
    eventually(lambda: cukeep.poll() or cukeep.get_counters().abandoned == 1)
    assert noted() == []


@needs_gil("an object is finalized on the thread that made it")
@twin("released on another thread")
def test_twin_of_a_thread_bound_object_with_del():
    drop_on_a_worker(lambda destroy: type("Texture", (), {"__del__": destroy})())


# Collective destroy.


def collect_a_communicator(own):
    seen = []
    cycle = [own(lambda pointer: seen.append(1))]
    cycle.append(cycle)
    del cycle
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        gc.collect()
    cukeep.flush()
    assert seen == [], "the collector began a collective destroy"


def test_the_collector_destroys_no_explicit_object():
    collect_a_communicator(lambda destroy: cukeep.adopt(1, destroy, release="explicit"))


@twin("the collector began")
def test_twin_of_a_communicator_with_del():
    collect_a_communicator(lambda destroy: type("Communicator", (), {"__del__": destroy})())


def test_an_explicit_object_warns_exactly_when_it_is_abandoned():
    def dependant(parent, *, with_clone=False, with_child=False):
        made = cukeep.adopt(2, None)
        last = made.clone() if with_clone else cukeep.adopt(3, None, parents=[made]) if with_child else made
        made.depend(parent)
        return last

    def buffer(parent):
        made = cukeep.Buffer(8, allocator=cukeep.Allocator(HOST))
        made.depend(parent)
        with cukeep.Stream(HOST) as stream:
            stream.fill(made, 0)
            stream.synchronize()
        return made

    others = (
        lambda parent: parent.clone(),
        lambda parent: Handle.from_id(parent.id),
        lambda parent: cukeep.adopt(2, None, parents=[parent]),
        lambda parent: cukeep.adopt(3, None, parents=[cukeep.adopt(2, None, parents=[parent, parent])]).clone(),
        dependant,
        lambda parent: dependant(parent, with_clone=True),
        lambda parent: dependant(parent, with_child=True),
        buffer,
    )
    for number, other in enumerate(others):
        for first in (0, -1):
            for closes in ((False, False), (False, True), (True, False), (True, True)):
                seen = []
                with warnings.catch_warnings(record=True) as warned:
                    warnings.simplefilter("always")
                    owners = [cukeep.adopt(1, seen.append, release="explicit")]
                    owners.append(other(owners[0]))
                    for close in closes:
                        assert not warned
                        owners.pop(first).close() if close else owners.pop(first)
                cukeep.flush()
                outcome = seen, [warning.category for warning in warned]
                assert outcome == (([1], []) if closes[1] else ([], [ResourceWarning])), (number, first, closes)


def test_an_explicit_object_does_not_warn_after_undepend_or_a_shutdown():
    plugin, child = cukeep.Runtime("plugin"), cukeep.adopt(3, None)
    with cukeep.adopt(1, native.note, release="explicit") as parent:
        child.depend(parent)
        child.undepend(parent)
    handle = cukeep.adopt(2, native.note, runtime=plugin, release="explicit")
    plugin.shutdown(release=True)
    del handle, child
    assert noted() == [1, 2]


# Destroyed under a kernel.


def drop_under_a_kernel(declare):
    for device in (HOST, 0):
        stream, order = cukeep.Stream(device), []
        texture = cukeep.adopt(1, order.append, release="inline")
        resume = stall(stream)
        stream.enqueue(order.append, "kernel")
        declare(texture, stream)
        del texture
        resume()
        cukeep.flush()
        assert order == ["kernel", 1], "destroyed under a kernel"


def test_a_release_waits_for_the_stream_that_uses_the_handle():
    drop_under_a_kernel(Handle.use_on)


@twin("destroyed under a kernel")
def test_twin_of_a_use_that_is_not_declared():
    drop_under_a_kernel(lambda handle, stream: None)


def test_use_on_takes_a_foreign_stream_and_the_default_one():
    class Foreign:
        def __cuda_stream__(self):
            return 0, stream.native

    stream = cukeep.Stream()
    for runtime, on in ((None, Foreign()), (cukeep.device_runtime(), Foreign()), (cukeep.device_runtime(), None)):
        handle, before = cukeep.adopt(1, native.note, runtime=runtime), native.noted_count()
        resume = stall(stream)
        handle.use_on(on)
        handle.close()
        assert native.noted_count() == before
        resume()
        cukeep.flush()
        assert native.noted_count() == before + 1


# An id that went through a double.


def test_an_id_that_went_through_a_double_is_itself_or_refused():
    for handle in [cukeep.adopt(number, None) for number in range(1, 3000)]:
        found = c_void_p()
        status = raw.cukeep_handle_native(raw.cukeep_handle(int(float(handle.id))), ctypes.byref(found))
        assert status != raw.CUKEEP_OK or found.value == handle.native


@twin("another object")
def test_twin_of_ids_that_count_up_from_a_tag():
    table = {(1 << 62) + number: number for number in range(3000)}
    assert all(table.get(int(float(key)), number) == number for key, number in table.items()), "another object"
