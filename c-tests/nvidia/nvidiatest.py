"""What the tests of this folder share: the build's files, and a way to put Rust's declarations to a C++ compiler."""

import os
import re
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("CUKEEP_BUILD_DIR", ROOT / "build")).resolve()
CXX = shlex.split(os.environ.get("CXX", "c++"))

SCALARS = {
    "c_char": "char",
    "c_int": "int",
    "c_uint": "unsigned",
    "c_void": "void",
    "f32": "float",
    "u8": "uint8_t",
    "u64": "uint64_t",
    "usize": "size_t",
}


def attempt(*command, folders=(), input=None, timeout=120, **settings):
    """Runs a command with only `folders` on the loader's path. Other keywords are environment variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CUKEEP_", "CUSIM_"))}
    environment = inherited | ({"LD_LIBRARY_PATH": ":".join(map(str, folders))} if folders else {}) | settings
    return subprocess.run(command, input=input, env=environment, capture_output=True, text=True, timeout=timeout)


def cuda_include():
    cache = (BUILD / "CMakeCache.txt").read_text()
    return Path(re.search(r"^CUKEEP_CUDA_INCLUDE_DIR:\w+=(.+)", cache, re.MULTILINE)[1])


def c_type(rust, **names):
    """A Rust type as C++ spells it. `names` translates further names. A function's parameters are no functions."""
    rust = rust.strip()
    if pointer := re.fullmatch(r"\*(mut|const) (.+)", rust):
        return f"std::add_pointer_t<{c_type(pointer[2], **names)}>"
    if function := re.fullmatch(r'unsafe extern "C" fn\((.*)\)(?: -> (\w+))?', rust):
        return c_function(function[1].split(","), function[2] or "c_void", **names)
    if array := re.fullmatch(r"\[(\w+); (\d+)\]", rust):
        return f"{c_type(array[1], **names)}[{array[2]}]"
    return (SCALARS | names).get(rust, rust)


def c_function(parameters, result="c_int", **names):
    return f"std::add_pointer_t<{c_type(result)}({', '.join(c_type(each, **names) for each in parameters)})>"


def false_claims(prelude, claims, folders):
    """The names of those claims, which are C++ constant expressions by name, that the compiler finds false."""
    assertions = "".join(f'static_assert({claim}, "<<{name}>>");\n' for name, claim in claims.items())
    includes = [f"-isystem{folder}" for folder in folders]
    command = [*CXX, "-std=c++17", "-fsyntax-only", "-w", f"-I{HERE}", *includes, "-xc++", "-"]
    result = attempt(*command, input=f'#include "agrees.h"\n{prelude}\n{assertions}', LC_ALL="C")
    errors = [line for line in result.stderr.splitlines() if "error: " in line]
    refuted = [re.search(r"<<(.+?)>>", line) for line in errors]
    assert all(refuted) and bool(errors) == (result.returncode != 0), result.stderr
    return {match[1] for match in refuted}
