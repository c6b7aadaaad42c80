"""For a child that imports PyTorch once, and forks a process for each allocator that it tries. Those are its modes."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from gpu_kit import protocol

STOCK, EXPANDABLE = "stock", "expandable"
# The modes with cukeep's hook, and their allocators.
HOOKED = {"pool": "pool", "virtual": "virtual | pool"}
# The modules that were found to start the driver, which a forked process then cannot use.
IMPORT_LATE = "GPU_KIT_IMPORT_LATE"
CUDA_ERROR_NOT_INITIALIZED = 3


def has_driver_started() -> bool:
    status: int = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return status != CUDA_ERROR_NOT_INITIALIZED


def import_early(modules: Sequence[str]) -> list[str]:
    """Stops at a module that starts the driver, and returns it."""
    for module in modules:
        # One that is missing or broken fails again in the process that needs it, and costs only that row.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
        if has_driver_started():
            return [module]
    return []


def prepare_to_fork(modules: Sequence[str]) -> None:
    """Imports PyTorch and `modules`, and meanwhile has the hook compile. This program may start again to do so."""
    protocol.require("torch")
    if not shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]):
        protocol.end(protocol.SKIPPED, "the hook needs a C++ compiler for this")
    # A fork keeps no threads, and several processes run at a time.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    # Transformers cannot load a model onto a device with the simulated driver's usual size.
    os.environ.setdefault("CUSIM_DEVICE_MEMORY", str(8 << 30))
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0")
    late = os.environ.get(IMPORT_LATE, "").split()
    # If this fails, it fails again in each mode that needs it, where it is reported.
    compile_hook = [sys.executable, "-c", "from cukeep.hooks import torch; torch.enable()"]
    with subprocess.Popen(compile_hook, stderr=subprocess.DEVNULL):
        if importlib.import_module("torch").version.cuda is None:
            protocol.end(protocol.SKIPPED, "this PyTorch was built without CUDA")
        culprits = import_early([module for module in modules if module not in late])
    if culprits:
        os.environ[IMPORT_LATE] = " ".join(late + culprits)
        main = sys.modules["__main__"].__spec__
        assert main is not None
        os.execv(sys.executable, [sys.executable, "-m", main.name, *sys.argv[1:]])
    # Otherwise each collection in a forked process goes through all that was imported, and copies its pages.
    gc.freeze()


def enter(mode: str) -> None:
    """In the forked process, before its first use of CUDA."""
    torch = importlib.import_module("torch")
    if mode in HOOKED:
        os.environ["CUKEEP_ALLOCATOR"] = HOOKED[mode]
        importlib.import_module("cukeep.hooks.torch").enable()
    elif mode == EXPANDABLE:
        # The simulated driver has no memory that other processes can open.
        os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    backend = torch.cuda.get_allocator_backend()
    assert backend == ("cukeep" if mode in HOOKED else "native"), f"the allocator is {backend}"
