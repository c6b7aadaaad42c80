"""Hands one stream from Cython to ctypes to cffi to the package. Run it after `pip install examples/cython cffi`."""

import ctypes

from queues import Queue

import cukeep
from cukeep.cffi import ffi, lib
from cukeep.ctypes import cukeep_clone, cukeep_destroy

queue = Queue(cukeep.HOST)
queue.synchronize()

in_ctypes, in_cffi = ctypes.c_uint64(), ffi.new("uint64_t *")
statuses = [cukeep_clone(queue.id, ctypes.byref(in_ctypes))]
queue.close()
statuses += [lib.cukeep_clone(in_ctypes.value, in_cffi), lib.cukeep_destroy(in_ctypes.value)]
with cukeep.Stream.from_id(in_cffi[0]) as stream:
    statuses += [cukeep_destroy(in_cffi[0])]
    stream.synchronize()
    print("statuses", statuses, "live", cukeep.get_counters().live)
print("released", cukeep.get_counters().released)
