"""What the cases share. It runs in their process, on any Python from 3.9, and does not import cukeep."""

import contextlib
import ctypes
import os
import sys
import threading
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

native = ctypes.CDLL("libsupport.so")
native.noted.restype = c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cusim_live_count.restype = cuda.cusim_call_count.restype = c_uint64
cuda.cusim_handle_stream.restype = cuda.cusim_handle_workspace.restype = c_void_p
SIM_STREAM, SIM_EVENT, SIM_HANDLE, SIM_ALL = 0, 1, 10, -1
Destructor = ctypes.CFUNCTYPE(None, c_void_p)


def this_python():
    """Runs the case only on the interpreter that runs pytest, which has the other packages."""
    return lambda case: case


def needs_gil(reason):
    """On a free-threaded Python the case is skipped, with this reason."""
    return lambda case: case


def twin(error):
    """The case does without cukeep, and must print this to stderr; or die of "a signal" after hazard_ahead()."""
    return lambda case: case


def repeat(runs):
    """Runs the case so many times. A twin must fail in one of them."""
    return lambda case: case


def hazard_ahead():
    print("hazard ahead", flush=True)


class WaitsForThreads:
    def __del__(self, listdir=os.listdir, sleep=time.sleep):
        for _ in range(100):
            if len(listdir("/proc/self/task")) > 1:
                sleep(0.005)


def start_daemon(target, *arguments, **keywords):
    """CPython 3.10 crashes by itself if such a thread still waits for the GIL when the interpreter is freed."""
    if sys.version_info[:2] == (3, 10) and "_waits_for_threads" not in sys.modules:
        sys.modules["_waits_for_threads"] = WaitsForThreads()
    threading.Thread(target=target, args=arguments, kwargs=keywords, daemon=True).start()


@contextlib.contextmanager
def raises(kind, text=""):
    caught = []
    try:
        yield caught
    except kind as error:
        # Free-threaded 3.14 can hang by itself at exit while daemon threads format NumPy's errors.
        assert not text or text in str(error), error
        caught.append(error)
    else:
        raise AssertionError(f"{kind.__name__} was not raised")


def noted():
    """The pointers that native.note has been given, in order."""
    return [native.noted(index) for index in range(native.noted_count())]


def unraisable():
    """A list that from now on receives the exceptions that have no caller."""
    errors = []
    sys.unraisablehook = lambda report: errors.append(report.exc_value)
    return errors


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def stall(stream):
    """Blocks a cukeep stream until the result is called."""
    latch = threading.Event()
    stream.enqueue(latch.wait)
    return latch.set


def output(function, *arguments):
    """The first output of a driver or library function, which must succeed."""
    out = c_void_p()
    assert function(byref(out), *arguments) == 0
    return out


def use_context():
    assert cuda.cuInit(0) == 0 and cuda.cuCtxSetCurrent(output(cuda.cuDevicePrimaryCtxRetain, 0)) == 0


def touch(stream, buffer):
    """Stands for a kernel that writes a buffer, on a native stream. The simulated driver reports a race."""
    assert cuda.cusim_touch(c_void_p(stream), c_void_p(buffer.data), c_size_t(buffer.size), 1) == 0


def after_python(function, argument):
    """Has C call function(argument) when the interpreter is gone and the process has not begun to exit."""
    native.set_later(function, c_void_p(argument))
    assert ctypes.pythonapi.Py_AtExit(native.call_later) == 0


def immortal(thing):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def capsule_pointer(capsule, name):
    read = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return read(capsule, name)


class UnprotectedStream:
    """A stream as a binding has it without cukeep."""

    def __init__(self):
        use_context()
        self.destroy = cuda.cuStreamDestroy_v2
        self.native = output(cuda.cuStreamCreate, 1)

    def __cuda_stream__(self):
        return 0, self.native.value

    def __del__(self):
        self.destroy(self.native)
