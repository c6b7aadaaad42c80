"""NumPy's arrays get their data from the host's default allocator.

- For a pool of threads, write ThreadPoolExecutor(initializer=enable).
- A forked child builds its own default allocator, and can resize what it inherited. Once exit has begun, new arrays
  come from the C library.
- From 128 KiB on, numpy.zeros leaves unused pages untouched, so they take no memory until they are written.
- An allocation keeps the GIL until it has waited 20 ms for memory. It uses cukeep_set_wait_hook for that, and so
  removes a wait hook that your own C code has left on the thread.
- If a full pool offers a block that a host stream still uses, the allocation waits up to two seconds for that stream,
  and then raises MemoryError.
"""

from __future__ import annotations

import ctypes
from ctypes import PYFUNCTYPE, c_char_p, c_void_p, py_object

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from cukeep.hooks import _native

# The place of PyDataMem_SetHandler in NumPy's C API, whose table only ever grows.
_SET_HANDLER = 304

_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_table = ctypes.cast(_capsule_pointer(_multiarray_umath._ARRAY_API, None), ctypes.POINTER(c_void_p))
_set_handler = PYFUNCTYPE(py_object, py_object)(_table[_SET_HANDLER])
_handler = _new_capsule(_native.address("cukeep_numpy_handler"), _native.address("cukeep_numpy_capsule_name"), None)


def enable() -> None:
    """Applies to new arrays in the current context. NumPy keeps this in a context variable, so each thread calls it."""
    _set_handler(_handler)


def disable() -> None:
    """Goes back to NumPy's own allocator in the current context. Each array stays with the one that made it."""
    _set_handler(py_object())
