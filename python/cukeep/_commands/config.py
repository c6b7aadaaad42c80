"""Prints the paths and flags for building against this copy of cukeep.

Each option prints one line, in the order given. Without any, all are printed with their names.
"""

import argparse
import shlex
from pathlib import Path

import cukeep
from cukeep._paths import INCLUDE, LIB, LIBRARY

SHIM_STATIC = [
    f"-L{LIB}",
    *("-Xlinker", f"-rpath={LIB}"),
    *("-Xlinker", f"@{LIB / 'cukeep_shim_static.rsp'}"),
    "-lcukeep_shim_static",
    "-lcukeep_shim",
]
ITEMS = {
    "version": (cukeep.__version__, "the library's version"),
    "include-dir": (INCLUDE, "the folder of cukeep.h and cukeep.hpp"),
    "library-dir": (LIB, "the folder of the library"),
    "library": (LIBRARY, "the library itself"),
    "cmake-dir": (LIB / "cmake" / "cukeep", "a value for CMake's cukeep_DIR"),
    "pkgconfig-dir": (LIB / "pkgconfig", "a folder for PKG_CONFIG_PATH"),
    "cython-dir": (Path(cukeep.__file__).resolve().parents[1], "a folder for cython -I, if it runs in another Python"),
    "cflags": (shlex.join([f"-I{INCLUDE}"]), "the compiler's flags"),
    "libs": (shlex.join([f"-L{LIB}", "-lcukeep"]), "the linker's flags, without a run path"),
    "shim-static-libs": (
        shlex.join(SHIM_STATIC),
        "nvcc's or cc's flags that put the shim around a static CUDA runtime",
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, (_, meaning) in ITEMS.items():
        parser.add_argument(f"--{name}", dest="items", action="append_const", const=name, help=meaning)


def run(arguments: argparse.Namespace) -> int:
    for name in arguments.items or ITEMS:
        value = ITEMS[name][0]
        print(value if arguments.items else f"{name:16} {value}")
    return 0
