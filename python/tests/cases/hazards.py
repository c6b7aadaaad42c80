"""The hazards that involve Python, each beside a twin that shows the error without cukeep."""

import atexit
import copy
import ctypes
import faulthandler
import gc
import importlib
import itertools
import os
import shutil
import subprocess
import sys
import threading
import warnings
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

from support import (
    SIM_HANDLE,
    SIM_STREAM,
    Destructor,
    UnprotectedStream,
    after_python,
    capsule_pointer,
    cuda,
    hazard_ahead,
    immortal,
    native,
    needs_gil,
    noted,
    output,
    raises,
    repeat,
    stall,
    start_daemon,
    this_python,
    twin,
    use_context,
)

import cukeep
from cukeep import HOST, Buffer
from cukeep import ctypes as raw

# A finalizer outlives its module.


def outlive(source):
    """Leaves an object in a module that lives into shutdown, and is cleared after the module that the object calls."""
    Path("holder.py").touch()
    Path("binding.py").write_text("from support import native\ndestroy = native.note\n" + source)
    importlib.invalidate_caches()
    holder, binding = immortal(importlib.import_module("holder")), immortal(importlib.import_module("binding"))
    holder.wrapper = binding.Wrapper()


def test_a_finalizer_outlives_its_module():
    immortal(cukeep)
    outlive(
        "import cukeep\n"
        "class Wrapper:\n"
        "    def __init__(self):\n"
        "        self.all = cukeep.adopt(1, destroy), cukeep.adopt(2, lambda p: destroy(p)), cukeep.Buffer(8)\n"
    )


@twin("'NoneType' object is not callable")
def test_twin_of_a_finalizer_that_outlives_its_module():
    outlive("class Wrapper:\n    def __del__(self):\n        destroy(1)\n")


# A dying interpreter.


def test_native_code_destroys_after_python_is_gone():
    handle = cukeep.adopt(1, Destructor(lambda pointer: os._exit(3)))
    after_python(raw.cukeep_destroy, immortal(handle).id)


@twin("a signal")
def test_twin_of_native_code_that_destroys_after_python_is_gone():
    after_python(immortal(Destructor(lambda pointer: None)), 1)
    hazard_ahead()


def test_native_code_drops_a_tensor_after_python_is_gone():
    capsule = immortal(Buffer(8).__dlpack__(max_version=(1, 0)))
    tensor = capsule_pointer(capsule, b"dltensor_versioned")
    after_python(c_void_p.from_address(tensor + 16), tensor)


def in_daemon(work):
    """Returns when a daemon thread is in the middle of doing the work over and over."""
    started = threading.Event()

    def loop():
        while True:
            work()
            started.set()

    start_daemon(loop)
    assert started.wait(30)


def busy_daemon():
    def work():
        with cukeep.Stream() as stream:
            Buffer(256, stream=stream)
            cukeep.Event().record(stream)
            cukeep.Handle("cublas").close()
            cukeep.adopt(1, native.note)
            stream.enqueue(int)
            cukeep.adopt(2, int).close()
            cukeep.adopt(3, int)

    in_daemon(work)


@repeat(10)
def test_a_busy_daemon_thread():
    busy_daemon()


@this_python()
@repeat(200)
def test_a_busy_daemon_thread_200_times():
    busy_daemon()


@needs_gil("cuda.core does not crash there")
@this_python()
@repeat(100)
@twin("a signal")
def test_twin_of_a_busy_daemon_thread_with_cuda_core():
    from cuda.core import Device

    def work():
        device = Device(0)
        device.set_current()
        for _ in range(100):
            device.create_stream().close()

    in_daemon(work)
    hazard_ahead()


def test_threads_sit_in_python_callbacks():
    cukeep.set_wait_limit(20)
    arrived = threading.Semaphore(0)

    def spin(*arguments):
        arrived.release()
        while True:
            threading.Event().wait(0.0001)

    cukeep.Stream(HOST).enqueue(spin)
    cukeep.adopt(1, spin)
    allocator = cukeep.CallbackAllocator(spin, print, HOST)
    start_daemon(cukeep.adopt(2, spin).close)
    start_daemon(Buffer, 8, allocator=allocator)
    assert all(arrived.acquire(timeout=30) for _ in range(4))


def test_what_a_callable_refers_to_is_still_finalized():
    if os.fork() == 0:
        warnings.simplefilter("ignore", ResourceWarning)
        file = open("written", "w")  # noqa: SIM115
        file.write("flushed at exit")
        immortal(cukeep.CallbackAllocator(lambda size, stream: file, print, HOST))
        sys.exit()
    assert os.wait()[1] == 0 and Path("written").read_text() == "flushed at exit"


def test_a_newer_atexit_function_can_still_use_callables():
    seen = []
    handle = cukeep.adopt(1, seen.append)
    atexit.register(lambda: handle.close() or seen == [1] or os._exit(3))


OLDER_ATEXIT_FUNCTION = """
import atexit, ctypes, mmap
atexit.register(lambda: print(view[0]))
import cukeep

def make_allocator():
    memory = mmap.mmap(-1, 4096)
    address = lambda size, stream: ctypes.addressof(ctypes.c_char.from_buffer(memory))
    return cukeep.CallbackAllocator(address, print, cukeep.HOST)

view = memoryview(cukeep.Buffer(8, allocator=make_allocator()))
view[0] = 7
"""


def test_an_older_atexit_function_can_read_memory_that_a_callback_owns():
    assert subprocess.check_output([sys.executable, "-Sc", OLDER_ATEXIT_FUNCTION], timeout=60) == b"7\n"


# A destroy that blocks.


def test_a_finalizer_never_waits_and_close_gives_up_the_gil():
    dropped, closed = cukeep.Handle("cublas"), cukeep.Handle("cublas")
    resume = stall(cukeep.Stream())
    del dropped
    threading.Timer(0.02, resume).start()
    closed.close()
    cukeep.flush()
    assert cuda.cusim_live_count(SIM_HANDLE) == 0


@twin("in __del__")
def test_twin_of_a_finalizer_that_waits():
    library = ctypes.PyDLL("libcublas.so.13")

    class Handle:
        def __init__(self):
            self.native = output(library.cublasCreate_v2)

        def __del__(self):
            faulthandler.dump_traceback_later(0.3, exit=True)
            library.cublasDestroy_v2(self.native)

    use_context()
    dropped = Handle()
    resume = stall(cukeep.Stream())
    del dropped
    resume()


def test_a_hold_keeps_a_collection_out_of_a_stretch():
    gc.disable()
    cycle = [cukeep.Handle("cublas")]
    cycle.append(cycle)
    del cycle
    with cukeep.Hold():
        gc.collect()
        assert cukeep.get_counters().queued == 1 and cuda.cusim_call_count(b"cublasDestroy") == 0
    cukeep.flush()
    assert cuda.cusim_call_count(b"cublasDestroy") == 1


# Parents before children, in reference cycles.


def test_cycles_release_children_first():
    for order, destructor in itertools.product(itertools.permutations(range(4)), ("native", "python")):
        seen, start = [], native.noted_count()
        handles = {
            index: cukeep.adopt(index + 1, native.note if destructor == "native" else seen.append) for index in order
        }
        for index in range(3):
            handles[index + 1].depend(handles[index])
        handles["cycle"] = handles
        del handles
        gc.collect()
        cukeep.flush()
        assert (seen or [native.noted((start + index) % 64) for index in range(4)]) == [4, 3, 2, 1]


def test_a_cycle_of_a_stream_an_allocator_stack_and_a_buffer():
    for order in itertools.permutations(range(4)):
        stream, pool = cukeep.Stream(), cukeep.PoolAllocator(cukeep.DriverPoolAllocator())
        adaptor = cukeep.StatisticsAllocator(pool)
        parts = (stream, pool, adaptor, Buffer(8, allocator=adaptor, stream=stream))
        cycle = [parts[index] for index in order]
        cycle.append(cycle)
        del stream, pool, adaptor, parts, cycle
        gc.collect()
        cukeep.flush()
        assert cukeep.get_counters().live == 0
    assert cuda.cusim_live_count(SIM_STREAM) == 0


@needs_gil("the collector finalizes a cycle in another order")
@twin("violation: dead-handle")
def test_twin_of_a_cycle():
    class Memory:
        def __init__(self, stream):
            self.stream = stream
            self.pointer = output(cuda.cuMemAllocAsync, c_size_t(8), stream.native)

        def __del__(self):
            cuda.cuMemFreeAsync(self.pointer, self.stream.native)

    # A cycle is finalized oldest first, unless a collection has put its members into different generations.
    gc.disable()
    stream = UnprotectedStream()
    stream.memory = Memory(stream)
    del stream
    gc.collect()


# Double, copied, borrowed.


def test_a_copy_and_a_second_destroy_harm_nobody():
    first = cukeep.Stream()
    second, old = copy.copy(first), first.id
    first.close()
    second.synchronize()
    second.close()
    newcomer = cukeep.Stream()
    first.close()
    assert raw.cukeep_destroy(old) == raw.CUKEEP_ERROR_STALE
    newcomer.synchronize()
    for borrowed in (0, 1, 2, newcomer.native):
        cukeep.Stream.borrow(borrowed).close()
    assert cuda.cusim_call_count(b"cuStreamDestroy") == 1 and cuda.cusim_live_count(SIM_STREAM) == 1


@twin("violation: dead-handle")
def test_twin_of_a_copy():
    copy.copy(UnprotectedStream())


# Two copies.


def mapped_copies():
    return {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcukeep.so" in line}


def test_a_binding_that_loads_by_soname_shares_the_table():
    handle = cukeep.adopt(1, native.note)
    clone = c_uint64()
    theirs = ctypes.CDLL("libcukeep.so.1")
    assert theirs.cukeep_clone(c_uint64(handle.id), byref(clone)) == 0
    handle.close()
    assert noted() == [] and theirs.cukeep_destroy(clone) == 0 and noted() == [1] and len(mapped_copies()) == 1


def stray_copy():
    (path,) = mapped_copies()
    return ctypes.CDLL(shutil.copy(path, "./stray.so"))


def test_an_id_from_a_stray_copy_is_refused():
    ours, theirs = cukeep.Stream(HOST), c_uint64()
    assert stray_copy().cukeep_stream_create(HOST, 0, 0, byref(theirs)) == 0
    with raises(cukeep.InvalidIdError, "this copy"):
        cukeep.Stream.from_id(theirs.value)
    ours.synchronize()


@twin("never issued by this copy")
def test_twin_of_a_binding_that_bundles_its_own_copy():
    handle, theirs = cukeep.adopt(1, None), stray_copy()
    theirs.cukeep_last_error.restype = ctypes.c_char_p
    assert theirs.cukeep_clone(c_uint64(handle.id), byref(c_uint64())) == 0, theirs.cukeep_last_error()
