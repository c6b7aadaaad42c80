"""Reads the pointers and functions of ctypes and cffi. It imports neither: who has such an object has done so."""

from __future__ import annotations

import operator
import sys
from typing import Any


def _ctypes_address(value: Any) -> int | None:
    ctypes = sys.modules.get("ctypes")
    if ctypes and isinstance(value, (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer, ctypes._CFuncPtr)):
        # Not ctypes.cast, which leaves its argument in a reference cycle.
        return int(ctypes.c_size_t.from_address(ctypes.addressof(value)).value)
    return None


def _cffi_address(value: Any) -> int | None:
    cffi = sys.modules.get("_cffi_backend")
    if cffi and isinstance(value, cffi._CDataBase) and cffi.typeof(value).kind in ("pointer", "function"):
        return int(cffi.cast(cffi.new_primitive_type("uintptr_t"), value))
    return None


def address(pointer: Any) -> int:
    for read in (_ctypes_address, _cffi_address):
        if (found := read(pointer)) is not None:
            return found
    try:
        return operator.index(pointer)
    except TypeError:
        raise TypeError(f"expected an address or a ctypes or cffi pointer, not {type(pointer).__name__}") from None


def function(value: Any) -> tuple[int, bool] | None:
    """A C function's address and whether it is declared to need the GIL, or None for any other callable."""
    if (found := _ctypes_address(value)) is not None:
        return found, bool(value._flags_ & sys.modules["ctypes"]._FUNCFLAG_PYTHONAPI)
    # In cffi's API mode a function looks like a built-in one, whose __self__ is the library.
    cffi, library = sys.modules.get("_cffi_backend"), getattr(value, "__self__", None)
    if cffi and type(library) is cffi.Lib:
        value = cffi.FFI().addressof(library, value.__name__)
    found = _cffi_address(value)
    return None if found is None else (found, False)
