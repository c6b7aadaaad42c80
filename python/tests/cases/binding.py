"""What the author of a ctypes or cffi binding writes first."""

import atexit
import ctypes
import gc
import shutil
import weakref
from ctypes import POINTER, c_uint64, c_void_p
from functools import partial

from support import SIM_EVENT, cuda, eventually, native, noted, output, raises, this_python, use_context

import cukeep
from cukeep import CURRENT, HOST, Destructor, Handle

# Its upper half is lost if it is passed as a C int.
WIDE = 0xFEDCBA9876543210


class Plan(Handle):
    def __init__(self):
        raise AssertionError("adopt() does not call this")


class Slotted(Handle):
    __slots__ = ("size",)


class Opaque(ctypes.Structure):
    pass


def function(name, *argtypes):
    made = native[name]
    made.argtypes = argtypes
    return made


def test_a_subclass_adopts():
    for kind in Handle, Plan, Slotted:
        seen, parent = [], cukeep.adopt(3, native.note)
        before = native.noted_count()
        first = kind.adopt(1, native.note, parents=[parent], release="inline")
        second = kind.adopt(2, seen.append, release="inline", runtime=cukeep.Runtime("plugin"))
        assert type(second).__module__ == kind.__module__
        assert type(first) is kind and isinstance(second, kind) and (kind is Handle or type(second) is kind)
        parent.close()
        clone = second.clone()
        del first, second
        assert noted()[before] == 1 and seen == [] and type(clone) is kind
        del clone
        assert seen == [2]
        cukeep.flush()
        assert noted()[before:] == [1, 3]


def test_a_subclass_in_a_cycle_with_its_destructor_is_collected():
    seen = []

    class Owner:
        def __init__(self):
            self.name, self.plan = "intact", Plan.adopt(1, self.destroy, release="inline")

        def destroy(self, pointer):
            seen.append((pointer, self.name))

    watcher = weakref.ref(Owner())
    gc.collect()
    assert seen == [(1, "intact")] and watcher() is None


def test_a_subclass_does_not_depend_on_its_dict():
    seen = []
    cleared, outlived = (Plan.adopt(pointer, seen.append, release="inline") for pointer in (1, 2))
    vars(cleared).clear()
    assert seen == [] and cleared.native == 1
    attributes = vars(outlived)
    del cleared, outlived
    assert seen == [1, 2]
    others = [Plan.adopt(3, None) for _ in range(100)]
    attributes.clear()
    assert not any(each.closed for each in others)


def test_a_closed_handle_lets_its_destructor_go():
    def destructor(pointer):
        pass

    handle, watcher = Plan.adopt(1, destructor), weakref.ref(destructor)
    del destructor
    handle.close()
    assert watcher() is None


def test_owners_pass_to_ctypes_as_whole_pointers():
    class Named(c_void_p):
        pass

    for owner in cukeep.adopt(WIDE, None), cukeep.Handle("cublas"), cukeep.Stream(), cukeep.Event():
        functions = [native.note, *(function("note", kind) for kind in (c_void_p, c_uint64, Named))]
        for each in functions:
            each(owner)
        assert noted()[-4:] == [int(owner)] * 4 == [owner.native] * 4
        assert ctypes.cast(owner, c_void_p).value == owner.native
        owner.close()
        for each in functions:
            with raises(ctypes.ArgumentError, "is closed"):
                each(owner)
        with raises(cukeep.StaleError):
            int(owner)
    assert native.noted_count() == 16 and cuda.cuStreamSynchronize(cukeep.Stream()) == 0


def test_a_handle_keeps_its_ctypes_pointer_type():
    handle = cukeep.adopt(ctypes.cast(WIDE, POINTER(Opaque)), None)
    for each in native.note, function("note", POINTER(Opaque)), function("note", c_void_p):
        each(handle.clone())
    assert noted() == [WIDE] * 3
    with raises(ctypes.ArgumentError):
        function("note", POINTER(ctypes.c_float))(handle)


def test_a_close_during_a_ctypes_call_waits_for_it():
    for pointer in 1, ctypes.cast(1, POINTER(Opaque)):
        handle = cukeep.adopt(pointer, lambda _: native.note(2), release="explicit")
        native.note_around(handle, ctypes.CFUNCTYPE(None)(handle.close))
        assert noted()[-3:] == [1, 1, 2]


def test_a_subclass_may_set_its_own_parameter():
    plan = Plan.adopt(1, None)
    plan._as_parameter_ = c_void_p(2)
    native.note(plan)
    assert noted() == [2]


def test_a_handle_passes_to_ctypes_after_the_interpreters_runtime():
    handle = cukeep.adopt(WIDE, lambda _: None)
    atexit._run_exitfuncs()
    native.note(handle)
    assert noted() == [WIDE]


def test_destructors_of_other_shapes():
    stream = cukeep.Stream(HOST)
    for pointer, destructor, expected in [
        (c_uint64(WIDE), native.note, [WIDE]),
        (ctypes.c_int(5), native.note, [5]),
        (WIDE, Destructor(native.note_by_address, by_address=True), [WIDE]),
        (1, Destructor(native.note_both, before=c_void_p(WIDE)), [WIDE, 1]),
        (1, Destructor(native.note_both, after=0), [1, None]),
        (1, Destructor(ctypes.cast(native.note_both, c_void_p).value, after=stream), [1, stream.native]),
    ]:
        before = native.noted_count()
        cukeep.adopt(pointer, destructor).close()
        assert noted()[before:] == expected


def test_a_second_argument_of_cukeeps_is_a_parent():
    communicator = cukeep.adopt(1, native.note, release="explicit")
    deregister = Destructor(native.note_both, before=communicator)
    registration = cukeep.adopt(2, deregister)
    communicator.close()
    with raises(cukeep.StaleError, "second argument"):
        cukeep.adopt(3, deregister)
    assert noted() == []
    registration.close()
    assert noted() == [1, 2, 1]


def test_a_status_is_a_failure_only_if_it_is_checked():
    cukeep.adopt(1, Destructor(native.note_status)).close()
    cukeep.adopt(2, Destructor(native.note_status, check=True)).close()
    assert cukeep.get_counters().failed == 0
    cukeep.adopt(3, Destructor(native.note_status, check=True)).close()
    assert (cukeep.get_counters().failed, cukeep.get_first_vendor_error().vendor_code) == (1, 7)


def test_a_destructor_needs_no_interpreter():
    handle = cukeep.adopt(1, Destructor(native.note_both, after=2), release="inline")
    atexit._run_exitfuncs()
    del handle
    assert noted() == [1, 2]


@this_python()
def test_cffi_handles_and_destructors():
    import cffi

    ffi = cffi.FFI()
    ffi.cdef("int note_by_address(void **); int note_both(void *, void *); void note(uint64_t);")
    library = ffi.dlopen("libsupport.so")
    handle = cukeep.adopt(ffi.cast("uint64_t", WIDE), library.note)
    library.note_both(ffi.cast("void *", handle), ffi.cast("void *", int(handle)))
    handle.close()
    cukeep.adopt(ffi.cast("void *", 1), Destructor(library.note_by_address, by_address=True)).close()
    cukeep.adopt(2, Destructor(library.note_both, before=ffi.cast("void *", 3))).close()
    assert noted() == [WIDE, WIDE, WIDE, 1, 3, 2]
    for kind in "double", "char":
        with raises(TypeError, "native"):
            cukeep.adopt(ffi.cast(kind, 1), library.note)


def test_a_destructors_library_stays_loaded():
    import _ctypes

    with open("/proc/self/maps") as maps:
        path = next(line.split()[-1] for line in maps if line.rstrip().endswith("libsupport.so"))
    plugin = ctypes.CDLL(shutil.copy(path, "./plugin.so"))
    handle = cukeep.adopt(1, Destructor(plugin.note_status, check=True))
    _ctypes.dlclose(plugin._handle)
    del handle
    eventually(lambda: cukeep.get_counters().failed == 1)


def test_bad_input_names_the_argument_and_adopts_nothing():
    closed, runtime = cukeep.Stream(HOST), cukeep.Runtime("closed")
    closed.close()
    runtime.close()
    for adopt in cukeep.adopt, Plan.adopt:
        for kind, name, value in [
            (TypeError, "native", "1"),
            (TypeError, "native", cukeep.adopt(1, None)),
            (OverflowError, "native", -1),
            (TypeError, "destructor", "free"),
            (TypeError, "parents", closed),
            (TypeError, "parents", [1]),
            (cukeep.StaleError, "parents", [closed]),
            (TypeError, "runtime", 0),
            (cukeep.StaleError, "runtime", runtime),
            (ValueError, "release", "now"),
        ]:
            with raises(kind, name):
                adopt(**{"native": 1, "destructor": native.note, name: value})
    for kind, name, value in [
        (TypeError, "function", print),
        (TypeError, "function", None),
        (TypeError, "function", ctypes.CFUNCTYPE(None, c_void_p)(print)),
        (ValueError, "function", 0),
        (TypeError, "before", 1.5),
        (cukeep.StaleError, "after", closed),
        (OverflowError, "after", 2**64),
    ]:
        with raises(kind, name):
            Destructor(**{"function": native.note, name: value})
    with raises(ValueError, "not both"):
        Destructor(native.note_both, before=1, after=2)
    cukeep.flush()
    assert noted() == []


def test_the_pointer_stays_the_callers_if_a_parent_goes_down_during_the_adoption():
    class Interrupted(Handle):
        def __new__(cls):
            parents_runtime.shutdown()
            return super().__new__(cls)

    own_runtime = cukeep.Runtime("own")
    for release in "background", "explicit":
        for destructor in native.note, Destructor(native.note), lambda pointer: native.note(pointer):
            parents_runtime = cukeep.Runtime("parent's")
            parent = cukeep.adopt(2, None, runtime=parents_runtime)
            with raises(cukeep.RuntimeDownError):
                Interrupted.adopt(1, destructor, parents=[parent], runtime=own_runtime, release=release)
    assert cukeep.get_counters().live == 0
    own_runtime.shutdown(release=True)
    assert noted() == []


def test_detach_gives_the_pointer_back():
    def destructor(pointer):
        native.note(pointer)

    watcher, parent = weakref.ref(destructor), cukeep.adopt(2, native.note)
    for release in "background", "inline", "this_thread", "explicit":
        for each in None, native.note, Destructor(native.note_status), destructor:
            for kind in Handle, Plan:
                handle = kind.adopt(WIDE, each, parents=[parent], release=release)
                clone = handle.clone()
                with raises(cukeep.BusyError):
                    handle.detach()
                handle.close()
                assert clone.detach() == WIDE and clone.closed
                with raises(cukeep.StaleError):
                    clone.detach()
    del destructor, each
    child = cukeep.adopt(3, None, parents=[parent])
    with raises(cukeep.BusyError):
        parent.detach()
    parent.close()
    assert child.detach() == 3 and noted() == [2] and watcher() is None
    use_context()
    cublas = Handle("cublas")
    cublas.set_stream(cukeep.Stream())
    with raises(cukeep.InvalidArgumentError, "stream"):
        cublas.detach()
    cublas.set_stream(None)
    assert ctypes.CDLL("libcublas.so.13").cublasDestroy_v2(c_void_p(cublas.detach())) == 0


def test_clones_of_an_abandoned_handle_can_each_be_detached():
    handle = cukeep.adopt(1, Destructor(native.note), parents=[cukeep.adopt(2, lambda _: None)])
    atexit._run_exitfuncs()
    assert [handle.clone().detach() for _ in range(3)] == [1, 1, 1] and noted() == []


def test_the_current_device():
    assert cukeep.Stream(CURRENT).device == 0
    assert cuda.cuCtxSetCurrent(output(cuda.cuDevicePrimaryCtxRetain, 1)) == 0
    for make in [
        *(cukeep.Stream, cukeep.Stream.lease, cukeep.Event, cukeep.Allocator, cukeep.PinnedAllocator),
        *(cukeep.device_get_allocator, cukeep.device_runtime),
        lambda device: Handle("cublas", device),
        lambda device: cukeep.Stream.borrow(0, device),
        lambda device: cukeep.DriverPoolAllocator(device, "1%"),
        lambda device: cukeep.Allocator.from_description("pool", device),
    ]:
        assert make(CURRENT).device == 1


def test_a_bad_device_or_name_is_named():
    class Device:
        def __int__(self):
            return 1

    use_context()
    event = output(cuda.cuEventCreate, 0)
    for call in [
        *(cukeep.Stream, cukeep.Stream.lease, cukeep.Event, cukeep.device_runtime, cukeep.device_get_allocator),
        *(cukeep.Allocator, cukeep.PinnedAllocator, cukeep.ManagedAllocator, cukeep.VirtualAllocator),
        *(cukeep.DriverPoolAllocator, cukeep.device_check, cukeep.device_trim),
        *(partial(each, "cublas") for each in (Handle, Handle.lease)),
        *(partial(each, 0) for each in (cukeep.Stream.borrow, cukeep.Stream.adopt)),
        *(partial(each, event) for each in (cukeep.Event.borrow, cukeep.Event.adopt)),
        partial(cukeep.Allocator.from_description, "pool"),
        partial(cukeep.CallbackAllocator, print, print),
        partial(cukeep.parse_size, "1%"),
        partial(cukeep.device_set_allocator, allocator=None),
    ]:
        for kind, device in (TypeError, "cuda:0"), (OverflowError, 2**40):
            with raises(kind, "device is a CUDA ordinal"):
                call(device)
    assert cuda.cuEventDestroy_v2(event) == 0 and cukeep.Stream(Device()).device == 1
    for call, name in (cukeep.Runtime, "name"), (Handle, "library"), (cukeep.Allocator.from_description, "description"):
        with raises(TypeError, f"{name} is a str, not bytes"):
            call(b"text")


def test_events_that_block_or_are_another_librarys():
    stream, blocking = cukeep.Stream(), cukeep.Event(blocking=True)
    use_context()
    theirs = output(cuda.cuEventCreate, 0)
    before = cuda.cusim_live_count(SIM_EVENT)
    with cukeep.Event.borrow(theirs, timing=True) as borrowed:
        for event in blocking, borrowed:
            event.record(stream)
            event.synchronize()
        assert int(borrowed) == theirs.value and borrowed.elapsed(borrowed) == 0
    assert cuda.cusim_live_count(SIM_EVENT) == before
    with raises(cukeep.UnavailableError):
        cukeep.Event.adopt(theirs, 7)
    with raises(TypeError, "native"):
        cukeep.Event.adopt(blocking)
    cukeep.Event.adopt(theirs, CURRENT).close()
    assert cuda.cusim_live_count(SIM_EVENT) == before - 1


def test_a_runtime_inside_a_devices():
    runtime, contexts = cukeep.Runtime("binding", outer=cukeep.device_runtime(0)), []

    def destructor(pointer):
        contexts.append(output(cuda.cuCtxGetCurrent).value)

    first, second = (cukeep.adopt(1, destructor, runtime=runtime) for _ in range(2))
    assert runtime.device == 0 and output(cuda.cuCtxGetCurrent).value is None
    first.close()
    assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0
    second.close()
    assert len(contexts) == 1 and contexts[0] is not None
    runtime.close()
    with raises(cukeep.StaleError, "outer"):
        cukeep.Runtime("inner", outer=runtime)
