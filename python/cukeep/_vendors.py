"""Finds NVIDIA's libraries in wheels, where the dynamic loader does not look. cukeep uses a copy that is loaded."""

from __future__ import annotations

import ctypes
import importlib
import sys
from pathlib import Path

# cukeep's name for each library, and the name that its file and cuda-pathfinder have.
STEMS = {
    stem.lower(): stem
    for stem in (
        *("cublas", "cublasLt", "cusolver", "cusparse", "curand", "cufft"),
        *("cudnn", "cutensor", "custatevec", "cutensornet"),
    )
}
WHEEL_FOLDERS = ("nvidia/cu13/lib", "nvidia/*/lib", "cutensor/lib", "cuquantum/lib")


def load_from_wheel(library: str) -> str | None:
    """Loads a library and returns its path, or None if there is none that loads."""
    stem = STEMS[library.lower()]
    try:
        pathfinder = importlib.import_module("cuda.pathfinder")
        return str(pathfinder.load_nvidia_dynamic_lib(stem).abs_path)
    except (ImportError, OSError, RuntimeError, ValueError):
        pass  # It is not installed, is too old to know the library, or did not find it.
    for path in wheel_files(stem):
        try:
            ctypes.CDLL(str(path))
        except OSError:
            continue
        return str(path)
    return None


def wheel_files(stem: str) -> list[Path]:
    found = (
        path for entry in sys.path for folder in WHEEL_FOLDERS for path in Path(entry).glob(f"{folder}/lib{stem}.so.*")
    )
    return list(dict.fromkeys(found))
