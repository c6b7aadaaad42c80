"""The C API for cffi, ready declared. `lib` is the copy of the library that the package uses.

A compiled module takes the declarations with `ffibuilder.cdef(DECLARATIONS)`.
"""

from pathlib import Path
from typing import Any

from cffi import FFI

__all__ = ["DECLARATIONS", "ffi", "lib"]

DECLARATIONS = Path(__file__).with_name("cukeep.cdef").read_text(encoding="utf-8")

ffi: Any = FFI()
ffi.cdef(DECLARATIONS)
lib: Any = ffi.dlopen("libcukeep.so.1")
