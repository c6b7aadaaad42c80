"""Compiles allocator.cpp against the installed PyTorch, once, and keeps the library in the user's cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch

from cukeep import _paths

SOURCES = Path(__file__).resolve().parent
TORCH = Path(torch.__file__).resolve().parent


class BuildError(Exception):
    pass


def cuda_headers() -> list[Path]:
    """Those of the wheels that PyTorch came with go first. Triton's has the folder crt, which the others lack."""
    in_wheels = [f"nvidia/cu{torch.version.cuda.partition('.')[0]}", "nvidia/cuda_runtime", "triton/backends/nvidia"]
    toolkits = filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"])
    roots = [*(Path(entry, each) for each in in_wheels for entry in sys.path if entry), *map(Path, toolkits)]
    return [root / "include" for root in roots if (root / "include").is_dir()]


def compile_to(library: Path) -> None:
    """The library appears whole or not at all. The compiler's output stays beside it."""
    unfinished, log = library.with_suffix(".part"), library.with_suffix(".log")
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++17", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in [TORCH / "include", *cuda_headers()]),
        f"-I{_paths.INCLUDE}",
        *map(str, [SOURCES / "allocator.cpp", TORCH / "lib/libc10.so", TORCH / "lib/libc10_cuda.so", _paths.LIBRARY]),
        f"-o{unfinished}",
    ]
    compiler = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    log.write_text(f"{shlex.join(command)}\n{compiler.stderr}", errors="replace")
    if compiler.returncode != 0:
        errors = [line for line in compiler.stderr.splitlines() if "error" in line]
        cause = errors[0] if errors else f"{command[0]} exited with {compiler.returncode}"
        raise BuildError(f"{cause}; {log} has the rest")
    unfinished.replace(library)


def library() -> Path:
    """Raises BuildError or OSError. Of several processes that start together, one compiles and the others wait."""
    if torch.version.cuda is None:
        raise BuildError("this PyTorch was built without CUDA")
    key = hashlib.sha256(repr((torch.__version__, torch.version.git_version, os.uname().machine)).encode())
    for file in sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cpp"), *_paths.INCLUDE.iterdir()]):
        key.update(file.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cukeep")
    path = cache / f"torch-{torch.__version__}-{key.hexdigest()[:16]}.so"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                compile_to(path)
    return path
