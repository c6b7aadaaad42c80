"""Threads that share objects. These races are rare with a GIL; scripts/deep/free-threaded runs them without one."""

import contextlib
import gc
import sys
import sysconfig
import threading
import warnings
import weakref

from support import eventually, native

import cukeep
from cukeep import HOST

THREADS = 4


def together(work):
    """Calls work(index) on each thread. An exception is printed, which fails the case."""
    sys.setswitchinterval(1e-5)
    start = threading.Barrier(THREADS)

    def run(index):
        start.wait()
        work(index)

    threads = [threading.Thread(target=run, args=[index]) for index in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def assert_all_released():
    gc.collect()
    cukeep.flush()
    counters = cukeep.get_counters()
    assert (counters.live, counters.abandoned, counters.failed, counters.stale_destroys) == (0, 0, 0, 0), counters


def test_the_import_leaves_the_gil_off():
    assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())


def test_an_adoption_that_raises_in_a_shutdown_has_not_taken_the_pointer():
    for _ in range(200):
        runtime, adopted, released = cukeep.Runtime("plugin"), [], []

        def work(index, runtime=runtime, adopted=adopted, released=released):
            with contextlib.suppress(cukeep.RuntimeDownError):
                while index != 0 or len(adopted) < 10:
                    adopted.append(cukeep.adopt(1, released.append, runtime=runtime))
                runtime.shutdown(release=True)

        together(work)
        assert len(released) == len(adopted)
    assert_all_released()


def test_each_python_destructor_gets_its_own_pointer_once():
    seen = [[] for _ in range(THREADS)]

    def work(index):
        for pointer in range(10000):
            cukeep.adopt(pointer, seen[index].append, release="inline" if index % 2 else "background")

    together(work)
    assert_all_released()
    assert all(sorted(each) == list(range(10000)) for each in seen)


def test_a_helper_takes_its_thread_state_along():
    class Mark:
        pass

    def destructor(pointer):
        local.mark = Mark()
        watchers.append(weakref.ref(local.mark))

    local, watchers = threading.local(), []
    cukeep.adopt(1, destructor)
    eventually(lambda: watchers and watchers[0]() is None)


def test_each_native_destructor_is_the_one_that_was_given():
    def work(index):
        function = native.note if index % 2 else native.noted
        for _ in range(200_000):
            cukeep.adopt(1, function, release="inline")

    together(work)
    assert_all_released()
    assert native.noted_count() == 200_000 * THREADS // 2


def test_one_of_many_closes_destroys():
    for _ in range(20):
        handles = [cukeep.adopt(1, native.note) for _ in range(2000)]
        together(lambda _, handles=handles: [each.close() for each in handles])
    assert_all_released()


def test_the_owners_of_an_explicit_object_are_counted_exactly():
    handle = cukeep.adopt(1, native.note, release="explicit")

    def work(_):
        for _ in range(10000):
            handle.clone()
            cukeep.adopt(2, None, parents=[handle])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        together(work)
        assert caught == []
        handle = None
        assert len(caught) == 1


def test_a_shutdown_races_with_drops_and_collections():
    class Plan(cukeep.Handle):
        pass

    for kind in (cukeep.Handle, Plan) * 10:
        runtime, seen = cukeep.Runtime("plugin"), []
        handles = [kind.adopt(pointer, seen.append, runtime=runtime, release="inline") for pointer in range(600)]
        shares = [handles[index::3] for index in range(3)]
        del handles

        def work(index, runtime=runtime, shares=shares):
            if index == 3:
                runtime.shutdown(release=True)
            else:
                shares[index].clear()
                gc.collect(0)

        together(work)
        assert len(seen) == len(set(seen)) == 600, len(seen)


def test_copies_and_waits_on_one_stream():
    stream = cukeep.Stream(HOST)

    def work(index):
        for _ in range(200):
            destination = bytearray(64)
            stream.copy(destination, bytearray([index] * 64))
            stream.synchronize()
            assert destination == bytes([index] * 64)

    together(work)
    stream.close()
    assert_all_released()
