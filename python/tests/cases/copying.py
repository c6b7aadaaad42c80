"""Stream.copy and Stream.fill with objects that have the buffer protocol."""

import array
import atexit
import ctypes
import gc
import mmap
import sys
import weakref

from graphs import capture
from support import cuda, eventually, raises, stall, this_python

import cukeep
from cukeep import HOST, Buffer, Stream


class Bytes(bytearray):
    """It can be watched."""


def test_there_and_back():
    for device in HOST, 0:
        stream = Stream(device)
        buffer = Buffer(8, stream=stream)
        sources = b"abcdefgh", memoryview(b"..abcdefgh")[2:], ctypes.create_string_buffer(b"abcdefgh", 8)
        for source, destination in zip(sources, (bytearray(8), array.array("i", [0, 0]), mmap.mmap(-1, 8))):
            stream.copy(buffer, source)
            stream.copy(destination, buffer)
            stream.synchronize()
            assert bytes(destination) == b"abcdefgh"
        stream.copy(buffer, b"")
    stream, destination = Stream(HOST), bytearray(4)
    stream.fill(destination, 1)
    stream.copy(destination, b"abcd", 2)
    stream.synchronize()
    assert destination == b"ab\1\1"


def test_both_sides_are_kept_until_the_stream_has_passed():
    stream, source, destination = Stream(HOST), Bytes(b"abcd"), Bytes(4)
    watchers = weakref.ref(source), weakref.ref(destination)
    go_on = stall(stream)
    stream.copy(destination, source)
    with raises(BufferError):
        source.clear()
    del source, destination
    assert not stream.query() and all(watcher() is not None for watcher in watchers)
    Stream(HOST).synchronize()
    assert all(watcher() is not None for watcher in watchers)
    go_on()
    eventually(lambda: all(watcher() is None for watcher in watchers))


def test_an_object_can_be_resized_as_soon_as_the_stream_is_known_to_be_done():
    for stream in Stream(HOST), Stream(0):
        buffer = Buffer(8, stream=stream)
        for wait in stream.synchronize, stream.clone().synchronize, lambda stream=stream: eventually(stream.query):
            # It keeps the helpers from doing the job.
            with cukeep.Hold():
                destination = bytearray(8)
                stream.copy(destination, buffer)
                wait()
                destination.clear()


def test_a_graph_keeps_what_it_copies():
    stream, source = Stream(), Bytes(8)
    buffer, watcher = Buffer(8, stream=stream), weakref.ref(source)
    with capture(stream) as graph:
        stream.copy(buffer, source)
    del source
    stream.synchronize()
    cukeep.flush()
    assert watcher() is not None
    assert cuda.cuGraphDestroy(graph) == 0
    eventually(lambda: watcher() is None)


def test_a_copy_that_outlasts_the_interpreter_keeps_its_memory():
    stream, source, other = Stream(HOST), Bytes(8), Stream(HOST)
    watcher, event = weakref.ref(source), cukeep.Event(HOST)
    # The stream waits in native code, which the end of the interpreter does not wait for.
    sleep = ctypes.cast(ctypes.CDLL(None).sleep, ctypes.c_void_p)
    assert ctypes.CDLL("libcukeep.so.1").cukeep_stream_enqueue(*map(ctypes.c_uint64, (other.id, 0)), sleep, 1) == 0
    event.record(other)
    stream.wait_event(event)
    stream.copy(bytearray(8), source)
    del source
    atexit._run_exitfuncs()
    del sys.modules["cukeep._remains"]
    gc.collect()
    assert watcher() is not None


def test_a_finished_copy_is_no_leak_at_exit():
    # The copy is pending when it is given, and with the hold no helper is ahead of the interpreter's end.
    with cukeep.Hold(), Stream(HOST) as stream:
        go_on = stall(stream)
        stream.copy(bytearray(4), b"abcd")
        go_on()
        stream.synchronize()
        atexit._run_exitfuncs()
    cukeep.flush()
    assert (cukeep.get_counters().live, cukeep.get_counters().abandoned) == (0, 0)


def test_a_ctypes_pointer_is_an_address_though_it_has_a_buffer():
    stream, memory = Stream(HOST), (ctypes.c_char * 8)()
    for kind in ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p, ctypes.POINTER(ctypes.c_int):
        pointer = ctypes.cast(memory, kind)
        memory.raw = bytes(8)
        stream.copy(pointer, b"abcdefgh")
        stream.synchronize()
        assert memory.raw == b"abcdefgh"
        with raises(TypeError, "source is an address, which needs a size"):
            stream.copy(memory, pointer)


@this_python()
def test_numpy_arrays_and_integers():
    import numpy

    stream, source = Stream(HOST), numpy.arange(6).reshape(2, 3)
    destination, dates = numpy.zeros_like(source), numpy.zeros(6, "datetime64[s]")
    stream.copy(numpy.uint64(destination.ctypes.data), source)
    stream.copy(dates, source)
    stream.synchronize()
    assert (destination == source).all() and dates.astype(int).tolist() == list(range(6))
    with raises(ValueError, "source is not contiguous"):
        stream.copy(destination, source.T)


def test_what_cannot_be_copied_is_refused_and_not_kept():
    stream, small, large = Stream(HOST), bytearray(4), bytearray(8)
    closed = Buffer(4, stream=stream)
    closed.close()
    for kind, text, arguments in [
        (ValueError, "destination is a read-only bytes", (bytes(4), small)),
        (ValueError, "destination is not contiguous", (memoryview(large)[::2], small)),
        (ValueError, "source is not contiguous", (small, memoryview(b"abcd")[::-1])),
        (ValueError, "8 bytes do not fit in the destination", (small, large)),
        (ValueError, "5 bytes do not fit in the source", (large, small, 5)),
        (TypeError, "source is a Buffer, an address or", (small, "text")),
        (TypeError, "a size is an integer or text", (small, small, 4.0)),
        (cukeep.StaleError, "source: this Buffer is closed", (small, closed)),
    ]:
        with raises(kind, text):
            stream.copy(*arguments)
    with raises(ValueError, "read-only"):
        stream.fill(bytes(4), 1)
    small.clear()
    large.clear()
