"""cukeep.hooks.numpy with the real NumPy. c-tests/hooks calls the handler in the ways that NumPy seldom does."""

import atexit
import ctypes
import mmap
import os
import sys
import threading
import time

from support import immortal, raises, stall, this_python

import cukeep


def start(description="pool"):
    import numpy

    from cukeep.hooks import numpy as hook

    pool = cukeep.Allocator.from_description(description, cukeep.HOST)
    cukeep.device_set_allocator(cukeep.HOST, pool)
    hook.enable()
    return numpy, hook, pool


@this_python()
def test_arrays_come_from_the_default_pool_and_go_back_at_once():
    numpy, hook, pool = start()
    array = numpy.ones(4096, "uint8")
    assert numpy._core.multiarray.get_handler_name(array) == "cukeep" and array.ctypes.data % 256 == 0
    assert pool.get_pool_usage().in_use == 4096
    hook.disable()
    assert numpy._core.multiarray.get_handler_name(numpy.ones(9)) == "default_allocator"
    del array
    assert pool.get_pool_usage().in_use == 0


@this_python()
def test_a_loop_does_not_grow_the_pool():
    numpy, _, pool = start()
    for _ in range(1000):
        numpy.empty(4 << 20, "uint8")
    assert pool.get_pool_usage().reserved == 4 << 20


@this_python()
def test_an_array_is_one_object_even_if_it_is_the_only_one():
    numpy, _, _ = start()
    numpy.empty(9)
    before = cukeep.get_counters().released
    for _ in range(100):
        numpy.empty(9)
    assert cukeep.get_counters().released == before + 100


def resident_bytes():
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[1]) * mmap.PAGESIZE


@this_python()
def test_large_zeros_take_no_memory_until_they_are_written():
    numpy, _, _ = start()
    size, before = (128 << 20) + 1000, resident_bytes()
    for _ in range(2):
        array = numpy.zeros(size, "uint8")
        assert not array.any() and resident_bytes() - before < size // 2
        array[:: 10 << 20] = array[-1] = 7
        del array


@this_python()
def test_large_zeros_clear_a_files_pages_that_are_not_in_memory():
    numpy, _, _ = start()
    with open("memory", "w+b", buffering=0) as file:
        file.write(b"\7" * (1 << 20))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        address = ctypes.addressof(immortal(ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0))))
    allocator = cukeep.CallbackAllocator(lambda *_: address, lambda *_: None, device=cukeep.HOST)
    cukeep.device_set_allocator(cukeep.HOST, allocator)
    assert bytes(numpy.zeros(1 << 20, "uint8").data) == bytes(1 << 20)


@this_python()
def test_running_out_is_a_memory_error_after_the_hook_has_run():
    numpy, _, _ = start("arena(1M)")
    garbage = [numpy.empty(1 << 20, "uint8")]
    with raises(MemoryError):
        numpy.zeros(9)
    cukeep.set_out_of_memory_hook(garbage.clear)
    assert not numpy.zeros(9).any()


@this_python()
def test_running_out_gives_up_the_gil_to_what_the_release_queue_waits_for():
    numpy, _, _ = start("arena(1M)")
    cukeep.set_wait_limit(20_000)
    sys.setswitchinterval(1000)
    buffer, stream = cukeep.Buffer(1 << 20, stream=cukeep.Stream(cukeep.HOST)), cukeep.Stream(cukeep.HOST)
    buffer.use_on(stream)
    resume = stall(stream)
    buffer.close()
    resume()
    assert numpy.empty(1 << 20, "uint8").size == 1 << 20


@this_python()
def test_a_busy_block_is_waited_for_without_the_gil():
    numpy, _, _ = start("arena(1M)")
    sys.setswitchinterval(1000)
    stream = cukeep.Stream(cukeep.HOST)
    resume = stall(stream)
    cukeep.Buffer(1 << 20, stream=stream).close()
    resume()
    assert numpy.empty(1 << 20, "uint8").size == 1 << 20


@this_python()
def test_running_out_without_the_gil_is_a_memory_error_too():
    numpy, _, _ = start("arena(1M)")
    with raises(MemoryError):
        numpy.fromstring("1 " * 200_000, sep=" ")


@this_python()
def test_daemon_threads_may_be_out_of_memory_at_finalization():
    numpy, hook, _ = start("arena(1M)")
    started = threading.Barrier(9)

    def run_out():
        hook.enable()
        started.wait()
        while True:
            with raises(MemoryError):
                numpy.empty(2 << 20, "uint8")

    class Lingers:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)

    sys.modules["os"].left = Lingers()
    for _ in range(8):
        threading.Thread(target=run_out, daemon=True).start()
    started.wait()
    time.sleep(0.05)


@this_python()
def test_an_array_outlives_the_default_and_moves_to_the_new_one():
    numpy, _, old = start()
    array = numpy.arange(512)
    _, _, new = start()
    array.resize(1024, refcheck=False)
    assert array.tolist() == [*range(512), *[0] * 512]
    assert (old.get_pool_usage().in_use, new.get_pool_usage().in_use) == (0, 8192)


@this_python()
def test_threads_grow_arrays_without_the_gil():
    numpy, hook, pool = start()
    sums = []

    def parse():
        hook.enable()
        sums.extend(int(numpy.fromstring("1 " * 20_000, sep=" ").sum()) for _ in range(5))

    threads = [threading.Thread(target=parse) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    usage = pool.get_pool_usage()
    assert sums == [20_000] * 20 and usage.in_use == 0 and usage.reserved > 0


@this_python()
def test_a_forked_child_resizes_and_drops_what_it_inherited():
    numpy, _, pool = start()
    resized, dropped = numpy.arange(100_000), numpy.ones(9)
    before = pool.get_pool_usage()
    if os.fork() == 0:
        del dropped
        resized.resize(200_000, refcheck=False)
        assert resized.tolist() == [*range(100_000), *[0] * 100_000]
        assert cukeep.device_get_allocator(cukeep.HOST).get_pool_usage().in_use == resized.nbytes
        return
    assert os.wait()[1] == 0 and pool.get_pool_usage() == before and resized.size == 100_000


@this_python()
def test_arrays_work_once_exit_has_begun():
    numpy, _, _ = start()
    array = numpy.arange(9)
    cukeep.shutdown()
    assert cukeep.is_exiting()
    array.resize(100_000, refcheck=False)
    assert (array + numpy.zeros(100_000)).sum() == 36


@this_python()
def test_arrays_work_after_a_default_that_is_written_in_python():
    numpy, _, _ = start()

    def allocate(size, stream):
        return ctypes.addressof(immortal(ctypes.create_string_buffer(size)))

    cukeep.device_set_allocator(cukeep.HOST, cukeep.CallbackAllocator(allocate, lambda *_: None, device=cukeep.HOST))
    array = numpy.arange(9)
    atexit._run_exitfuncs()
    array.resize(99, refcheck=False)
    assert (array + numpy.ones(99)).sum() == 135
