"""Reads the pointers and functions of ctypes and cffi. It imports neither: who has such an object has done so."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from cukeep import _core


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


def classify(destructor: Any) -> tuple[int, Callable[[int], object] | None]:
    """A destructor's address if it needs no interpreter, or else a function to call with the GIL."""
    if not callable(destructor):
        return address(destructor), None
    if (found := _ctypes_address(destructor)) is not None:
        needs_gil = destructor._flags_ & sys.modules["ctypes"]._FUNCFLAG_PYTHONAPI
    elif (found := _cffi_address(destructor)) is not None:
        needs_gil = False
    elif (lib := _compiled_cffi_library(destructor)) is not None:
        return classify(sys.modules["_cffi_backend"].FFI().addressof(lib, destructor.__name__))
    else:
        return 0, destructor
    if not found:
        raise ValueError("the destructor is a null function pointer; pass None to borrow")
    if needs_gil or _core._library_of(found) is None:
        # A callback's code lasts as long as its object, which the closure keeps.
        return 0, lambda pointer: _core._call_native(address(destructor), pointer)
    return found, None


def _compiled_cffi_library(function: Any) -> Any:
    """In cffi's API mode a function looks like a built-in one, whose `__self__` is the library."""
    cffi, lib = sys.modules.get("_cffi_backend"), getattr(function, "__self__", None)
    return lib if cffi and type(lib) is cffi.Lib else None
