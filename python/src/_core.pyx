# cython: language_level=3, auto_pickle=False, freethreading_compatible=True
"""The classes and functions of the cukeep package: one thin layer over the C API.

A call that can block, or can run foreign code, gives up the GIL. Finalizers call cukeep_drop. What may be
needed while the interpreter ends is a C global, which nothing clears.
"""

cimport cython
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

from cukeep cimport *

import atexit
import os
import sys

from cukeep import _errors, _records

include "threads.pxi"
include "convert.pxi"
include "foreign.pxi"
include "caller.pxi"
include "backlog.pxi"
include "object.pxi"
include "explicit.pxi"
include "interpreter.pxi"
include "parameter.pxi"
include "runtime.pxi"
include "stream.pxi"
include "copying.pxi"
include "event.pxi"
include "allocator.pxi"
include "allocator_kinds.pxi"
include "allocator_callbacks.pxi"
include "buffer.pxi"
include "dlpack.pxi"
include "handle.pxi"
include "adopt.pxi"
include "destructors.pxi"
include "signatures.pxi"
include "process.pxi"
include "diagnostics.pxi"
