"""Where the wheel's native files are."""

from pathlib import Path

from cukeep import _core

# Beside the extension module, which an editable install keeps apart from the Python files.
PREFIX = Path(_core.__file__).resolve().parent
BIN = PREFIX / "bin"
INCLUDE = PREFIX / "include"
LIB = PREFIX / "lib"
LIBRARY = LIB / "libcukeep.so.1"
SHIM = LIB / "libcukeep_shim.so"
