"""The hooks for CUDA on the simulated driver: cuda.core and Numba are real, PyTorch and CuPy are stand-ins."""

import atexit
import ctypes
import gc
import os
import pickle
import sys
import threading
import warnings
import weakref
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int, c_size_t, c_void_p
from types import SimpleNamespace

from support import (
    SIM_STREAM,
    UnprotectedStream,
    cuda,
    eventually,
    immortal,
    needs_gil,
    raises,
    this_python,
    touch,
    twin,
)

import cukeep

MIB = 1 << 20


def default(description="pool", device=0):
    pool = cukeep.Allocator.from_description(description, device)
    cukeep.device_set_allocator(device, pool)
    return lambda: pool.get_pool_usage().in_use


def block(native):
    """Stops a native stream until the result is called."""
    latch, reached = threading.Event(), threading.Event()
    function = immortal(CFUNCTYPE(None, c_void_p)(lambda _: reached.set() or latch.wait()))
    assert cuda.cuLaunchHostFunc(c_void_p(native), function, None) == 0
    reached.wait()
    return latch.set


def write(native, pointer):
    touch(native, SimpleNamespace(data=pointer, size=256))


def is_alive(native):
    return cuda.cusim_is_alive(SIM_STREAM, c_void_p(native))


# ---- cuda.core ----


def core_device(ordinal=0):
    from cuda.core import Device

    from cukeep.hooks import cuda_core

    device = Device(ordinal)
    device.set_current()
    cuda_core.enable()
    return device


@this_python()
def test_cuda_core_allocates_from_its_devices_pool():
    from cuda.core import LegacyPinnedMemoryResource

    in_use, device = default("arena(1M)", 1), core_device(1)
    for stream in (device.create_stream(), device.default_stream):
        buffer, result = device.allocate(1024, stream=stream), LegacyPinnedMemoryResource().allocate(1024)
        assert (in_use(), buffer.device_id, buffer.is_host_accessible) == (1024, 1, False)
        buffer.fill(7, stream=stream)
        buffer.copy_to(result, stream=stream)
        stream.sync()
        assert ctypes.string_at(int(result.handle), 1024) == b"\7" * 1024
        with raises(cukeep.OutOfMemoryError, "requested 2097152 bytes"):
            device.allocate(2 * MIB, stream=stream)
        with raises((ValueError, OverflowError)):
            device.memory_resource.allocate(2**64 + 1, stream=stream)
        assert device.allocate(0, stream=stream).size == 0
        del buffer
        assert in_use() == 0


@this_python()
def test_cuda_core_keeps_a_closed_stream_until_its_buffers_are_freed():
    in_use, device = default(), core_device()
    first, second = device.create_stream(), device.create_stream()
    natives = [int(first.handle), int(second.handle)]
    buffer = device.allocate(1024, stream=first)
    buffer.set_deallocation_stream(second)
    resume = block(natives[1])
    first.close()
    second.close()
    gc.collect()
    buffer.close()
    assert in_use() == 1024 and all(map(is_alive, natives))
    resume()
    eventually(lambda: in_use() == 0 and not any(map(is_alive, natives)))


@this_python()
def test_cuda_core_orders_reuse_on_another_stream():
    default("arena(1M)")
    device = core_device()
    first, second = device.create_stream(), device.create_stream()
    buffer = device.allocate(MIB, stream=first)
    resume = block(int(first.handle))
    buffer.fill(1, stream=first)
    buffer.close()
    device.allocate(MIB, stream=second).fill(2, stream=second)
    resume()
    device.sync()


@this_python()
def test_cuda_core_reuses_managed_memory_at_once_on_its_own_stream():
    in_use, device = default("managed | pool"), core_device()
    stream = device.create_stream()
    kept, resume = device.allocate(1024, stream=stream), block(int(stream.handle))
    addresses = {int(device.allocate(1024, stream=stream).handle) for _ in range(10)}
    assert len(addresses) == 1 and in_use() == kept.size
    resume()


@this_python()
def test_cuda_core_buffers_may_be_closed_once_exit_has_begun():
    device = core_device()
    first, second = device.create_stream(), device.create_stream()
    buffers = [device.allocate(1024, stream=first) for _ in range(2)]
    cukeep.shutdown()
    buffers[0].close()
    buffers[1].close(second)


@this_python()
def test_cuda_core_buffers_may_be_left_to_the_end():
    device = core_device()
    stream = device.create_stream()
    for module in ("os", "cukeep", "cuda.core", "__main__"):
        sys.modules[module].left = [device.allocate(9, stream=each) for each in (stream, device.default_stream)]
    assert cukeep.device_get_allocator(0).get_pool_usage().in_use == 8 * 256


@this_python()
def test_cuda_core_buffers_survive_the_release_of_the_interpreters_runtime():
    in_use, device = default(), core_device()
    stream = device.create_stream()
    native, buffer = int(stream.handle), device.allocate(1024, stream=stream)
    stream.close()
    cukeep.interpreter_runtime().shutdown(release=True)
    assert in_use() == 1024 and is_alive(native)
    buffer.close()
    eventually(lambda: in_use() == 0)


# ---- Numba ----


def numba_cuda():
    from numba import cuda as numba

    from cukeep.hooks import numba as hook

    hook.enable()
    return numba


@this_python()
def test_numba_allocates_from_its_devices_pool_and_views_keep_the_memory():
    import numpy

    os.environ["NUMBA_CUDA_MEMORY_MANAGER"] = "cukeep.hooks.numba"
    from numba import cuda as numba

    in_use = default("arena(1M)", 1)
    numba.select_device(1)
    view = numba.to_device(numpy.arange(512))[500:]
    gc.collect()
    cukeep.flush()
    assert in_use() == 4096 and view.copy_to_host().tolist() == list(range(500, 512))
    with raises(cukeep.OutOfMemoryError):
        numba.device_array(MIB)
    free, total = numba.current_context().get_memory_info()
    assert total - free == MIB and numba.device_array(0).size == 0
    with numba.defer_cleanup():
        del view
        gc.collect()
        assert cukeep.get_counters().queued > 0 and in_use() == 4096
    cukeep.flush()
    assert in_use() == 0


def reuse_between_numbas_streams(numba, allocate, address):
    in_use = default("arena(1M)")
    first, second = (int(immortal(numba.stream()).handle) for _ in range(2))
    memory = allocate(MIB)
    resume = block(first)
    write(first, address(memory))
    del memory
    # The allocation below fails at first, and goes on only once the first stream may.
    cukeep.set_wait_limit(100)
    cukeep.set_out_of_memory_hook(lambda: resume() or eventually(lambda: in_use() == 0))
    write(second, address(immortal(allocate(MIB))))
    resume()
    numba.synchronize()


@this_python()
def test_numba_reuses_memory_only_after_all_its_streams():
    numba = numba_cuda()
    reuse_between_numbas_streams(numba, numba.current_context().memalloc, lambda memory: memory.device_pointer_value)


@this_python()
@twin("violation: race")
def test_numba_races_if_the_free_is_merely_on_the_default_stream():
    reuse_between_numbas_streams(numba_cuda(), cukeep.Buffer, lambda buffer: buffer.data)


def start_frees(count):
    """Polls, as Numba's next allocation would, until the frees of so many arrays have looked at the device."""
    eventually(lambda: cukeep.poll() or cuda.cusim_call_count(b"cuCtxRecordEvent") == count)


@this_python()
def test_numbas_frees_wait_for_any_stream_and_stop_no_other():
    in_use, numba = default(), numba_cuda()
    busy, other, external = numba.stream(), numba.stream(), UnprotectedStream()
    for round, native in enumerate((int(busy.handle), external.native.value), 1):
        arrays = [numba.device_array(1024, "uint8") for _ in range(20)]
        resume = block(native)
        write(native, arrays[0].gpu_data.device_pointer_value)
        arrays.clear()
        start_frees(20 * round)
        with raises(cukeep.BusyError):
            cukeep.flush(0.05)
        write(int(other.handle), immortal(numba.device_array(1024, "uint8")).gpu_data.device_pointer_value)
        other.synchronize()
        assert in_use() == 1024 * (20 + round)
        resume()
        eventually(lambda left=1024 * round: in_use() == left)


@this_python()
def test_numbas_allocations_free_what_another_thread_has_dropped():
    in_use, numba = default(), numba_cuda()
    arrays, is_done = [numba.device_array(MIB, "uint8")], threading.Event()
    threading.Thread(target=lambda: arrays.clear() or is_done.wait(), daemon=True).start()
    eventually(lambda: numba.device_array(1, "uint8") is not None and in_use() < MIB)
    is_done.set()


@this_python()
def test_another_user_of_a_full_pool_gets_what_numba_has_dropped():
    default("arena(1M)")
    numba = numba_cuda()
    for _ in range(20):
        numba.device_array(MIB, "uint8")
        cukeep.Buffer(MIB).close()


@this_python()
def test_numbas_memory_goes_back_unasked_without_a_pool():
    default("plain")
    numba_cuda().device_array(MIB, "uint8")
    eventually(lambda: cuda.cusim_bytes_in_use(0) == 0)


@this_python()
def test_numbas_arrays_may_be_dropped_during_a_capture():
    in_use, numba = default(), numba_cuda()
    seen, graph = cukeep.Stream(non_blocking=True), c_void_p()
    for stream in (UnprotectedStream(), SimpleNamespace(native=c_void_p(seen.native))):
        array = numba.device_array(1024, "uint8")
        assert cuda.cuStreamBeginCapture_v2(stream.native, 2) == 0
        del array
        for _ in range(20):
            threading.Event().wait(0.005)
            if stream.native.value == seen.native:
                numba.device_array(1024, "uint8")
        assert cuda.cuStreamEndCapture(stream.native, ctypes.byref(graph)) == 0
        cukeep.flush()
        assert in_use() == 0


@this_python()
def test_numbas_free_synchronizes_without_an_event_for_the_context():
    in_use, numba = default(), numba_cuda()
    external, array = UnprotectedStream(), numba.device_array(1024, "uint8")
    resume = block(external.native.value)
    cuda.cusim_fail_call(b"cuCtxRecordEvent", ctypes.c_uint64(1), 801, 1)
    del array
    threading.Thread(target=cukeep.flush, daemon=True).start()
    eventually(lambda: cuda.cusim_call_count(b"cuCtxSynchronize") == 1)
    assert in_use() == 1024
    resume()
    eventually(lambda: in_use() == 0 and cukeep.get_counters().failed == 0)


@this_python()
def test_numba_goes_on_after_a_shutdown_under_a_live_array():
    numba = numba_cuda()
    immortal(numba.device_array(1024, "uint8"))
    cukeep.device_runtime(0).shutdown()
    assert numba.device_array(1024, "uint8").size == 1024 and numba.current_context().memalloc(0).size == 0


@this_python()
def test_numba_leaves_nothing_behind():
    default()
    numba = numba_cuda()
    numba.current_context()
    with cukeep.assert_no_leaks():
        numba.device_array(1024, "uint8")


@this_python()
def test_numba_arrays_from_before_a_reset_spare_the_newcomer():
    numba = numba_cuda()
    old = numba.device_array(1024, "uint8")
    numba.close()
    sys.modules["os"].left = new = numba.device_array(1024, "uint8")
    assert new.gpu_data.device_pointer_value == old.gpu_data.device_pointer_value
    del old
    cukeep.flush()
    assert cukeep.device_get_allocator(0).get_pool_usage().in_use == 1024


# ---- Stand-ins, for the few lines of Python between these two and the C hooks ----


class CuPysError(MemoryError):
    """Like CuPy's, it is made from numbers, and pickled as those."""

    def __init__(self, size, total, limit=0):
        self.numbers = size, total, limit

    def __reduce__(self):
        return type(self), self.numbers


def fake_cupy():
    class Memory:
        """Like CuPy's, it keeps the GIL."""

        def __init__(self, size, param, malloc, free):
            self.ptr = size and (PYFUNCTYPE(c_void_p, c_void_p, c_size_t, c_int)(malloc)(param, size, 0) or 0)
            weakref.finalize(self, PYFUNCTYPE(None, c_void_p, c_void_p, c_int)(free), param, self.ptr, 0).atexit = False

    def allocator(param, malloc, free, owner):
        return SimpleNamespace(malloc=lambda size: Memory(size, param, malloc, free))

    fake = SimpleNamespace(CFunctionAllocator=allocator, stream=SimpleNamespace(ptr=0))
    fake.memory = SimpleNamespace(OutOfMemoryError=CuPysError)
    fake.get_current_stream = lambda: fake.stream
    fake.set_allocator = lambda function: setattr(fake, "alloc", function)
    sys.modules["cupy"] = SimpleNamespace(cuda=fake)
    from cukeep.hooks import cupy

    cupy.enable()
    return fake


def cupy_stream():
    stream = UnprotectedStream()
    stream.ptr = stream.native.value
    return stream


def test_cupy_raises_rather_than_be_given_null():
    in_use, cupy = default("arena(1M)"), fake_cupy()
    with raises(MemoryError, "requested 2097152 bytes"):
        cupy.alloc(2 * MIB)
    empty, full = cupy.alloc(0), cupy.alloc(MIB)
    assert empty.ptr == 0 and full.ptr != 0 and in_use() == MIB


def test_cupys_error_is_its_own_and_ours_also_after_pickling():
    default("arena(1M)")
    cupy = fake_cupy()
    with raises(CuPysError) as caught:
        cupy.alloc(2 * MIB)
    for error in (caught[0], pickle.loads(pickle.dumps(caught[0]))):
        assert isinstance(error, CuPysError) and isinstance(error, cukeep.OutOfMemoryError)
        assert error.status == 8 and "requested 2097152 bytes" in str(error)
    cukeep.shutdown()
    with raises(cukeep.ExitingError):
        cupy.alloc(1)


def test_cupy_collects_cycles_before_it_gives_up():
    default("arena(1M)")
    cupy = fake_cupy()
    gc.disable()
    cycle = [cupy.alloc(MIB)]
    cycle.append(cycle)
    del cycle
    assert cupy.alloc(MIB).ptr != 0


def with_a_call_that_waits_for_python(name, action):
    """The action's first driver call of this name returns only after another thread has run Python."""
    libc, semaphore = ctypes.CDLL(None), immortal((c_size_t * 8)())
    assert libc.sem_init(semaphore, 0, 0) == 0
    calls = cuda.cusim_call_count(name)

    def let_it_go():
        eventually(lambda: cuda.cusim_call_count(name) > calls)
        for _ in range(100):
            libc.sem_post(semaphore)

    cuda.cusim_set_hook(name, libc.sem_wait, semaphore)
    threading.Thread(target=let_it_go).start()
    action()
    assert cuda.cusim_call_count(name) > calls


def test_cupy_calls_the_driver_without_the_gil():
    default()
    cupy, arrays = fake_cupy(), []
    cupy.stream = cupy_stream()
    with_a_call_that_waits_for_python(b"cuMemAlloc", lambda: arrays.append(cupy.alloc(MIB)))
    resume = block(cupy.stream.ptr)
    with_a_call_that_waits_for_python(b"cuEventRecord", arrays.clear)
    resume()


def test_cupy_frees_on_the_stream_of_the_allocation_and_keeps_it_until_then():
    default("arena(1M)")
    cupy = fake_cupy()
    cupy.stream = cupy_stream()
    first, memory = cupy.stream.ptr, cupy.alloc(MIB)
    resume = block(first)
    write(first, memory.ptr)
    cupy.stream = cupy_stream()
    assert is_alive(first) and cupy.stream.ptr != first
    del memory
    write(cupy.stream.ptr, cupy.alloc(MIB).ptr)
    resume()
    eventually(lambda: not is_alive(first))
    assert cuda.cuCtxSynchronize() == 0


def test_cupys_last_free_on_a_stream_lets_another_have_the_block():
    default()
    cupy, addresses = fake_cupy(), set()
    for _ in range(5):
        cupy.stream = cupy_stream()
        addresses.add(cupy.alloc(4 * MIB).ptr)
    assert len(addresses) == 1


@needs_gil("an object is finalized on the thread that made it")
def test_cupys_free_leaves_the_streams_finalizer_to_another_thread():
    default()
    cupy, threads = fake_cupy(), []
    cupy.stream = cupy_stream()
    weakref.finalize(cupy.stream, lambda: threads.append(threading.get_ident()))
    memory = [cupy.alloc(MIB) for _ in range(2)]
    cupy.stream = None
    del memory
    eventually(lambda: threads)
    assert threads != [threading.get_ident()]


def test_cupy_works_in_a_later_exit_function_than_cukeeps():
    in_use, cupy = default(), fake_cupy()
    cupy.stream = cupy_stream()
    first, memory = cupy.stream.ptr, immortal(cupy.alloc(MIB))
    cupy.stream = cupy_stream()
    atexit._run_exitfuncs()
    assert cupy.alloc(MIB).ptr not in (0, memory.ptr) and is_alive(first) and in_use() >= MIB


def cupy_array_survives(release):
    in_use, cupy = default(), fake_cupy()
    cupy.stream = cupy_stream()
    first, memory = cupy.stream.ptr, cupy.alloc(MIB)
    cupy.stream = cupy_stream()
    cukeep.interpreter_runtime().shutdown(release=release)
    other = cupy.alloc(MIB)
    assert other.ptr != memory.ptr and in_use() == 2 * MIB and is_alive(first)
    del memory, other
    cukeep.flush()
    # Letting go of the stream's owner would be a call into a runtime that is down.
    assert in_use() == 0 and is_alive(first)


def test_cupy_arrays_survive_the_release_of_the_interpreters_runtime():
    cupy_array_survives(release=True)


def test_cupy_arrays_can_be_freed_once_the_interpreters_runtime_is_abandoned():
    cupy_array_survives(release=False)


def test_cupy_keeps_the_stream_of_a_live_array_through_finalization():
    class Owner:
        ptr = immortal(cupy_stream()).ptr

        def __del__(self, write=os.write):
            write(2, b"the stream went before its array")

    cupy = fake_cupy()
    cupy.stream = Owner()
    immortal(cupy.alloc(MIB))
    cupy.stream = None


def test_a_torch_that_cannot_be_built_for_is_given_all_four_functions_once():
    given, changes = {}, []

    def pluggable(path, *names):
        given.update(zip(("malloc", "free"), (ctypes.cast(ctypes.CDLL(path)[name], c_void_p).value for name in names)))
        inner = SimpleNamespace(
            set_record_stream_fn=lambda address: given.update(record=address),
            set_reset_fn=lambda address: given.update(reset=address),
        )
        return SimpleNamespace(allocator=lambda: inner)

    memory = SimpleNamespace(CUDAPluggableAllocator=pluggable, change_current_allocator=changes.append)
    about = {"__file__": "torch.py", "__version__": "2.1", "version": SimpleNamespace(cuda=None)}
    sys.modules["torch"] = SimpleNamespace(cuda=SimpleNamespace(memory=memory), **about)
    from cukeep.hooks import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.enable()
        torch.enable()
    assert [each.category for each in caught] == [RuntimeWarning]
    in_use, stream = default(), UnprotectedStream()
    pointer = CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(given["malloc"])(MIB, 0, None)
    resume = block(stream.native.value)
    CFUNCTYPE(None, c_void_p, c_void_p)(given["record"])(pointer, stream.native)
    CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(given["free"])(pointer, MIB, 0, None)
    assert len(changes) == 1 and in_use() == MIB
    resume()
    cukeep.flush()
    CFUNCTYPE(None)(given["reset"])()
    cukeep.flush()
    assert cukeep.device_get_allocator(0).get_pool_usage().reserved == 0
