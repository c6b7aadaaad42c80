"""Does to a class what its users will: python mistakes.py MISTAKE MODULE CLASS, as in `copy before Backend`."""

import copy
import ctypes
import gc
import importlib
import os
import sys
from typing import Any

import cukeep


def copy_it(module: Any, kind: Any) -> None:
    copy.copy(kind())


def fork(module: Any, kind: Any) -> None:
    owner = kind()
    if os.fork() == 0:
        del owner
        sys.exit()
    assert os.wait()[1] == 0


def reset(module: Any, kind: Any) -> None:
    owner = kind()
    assert cuda.cuDevicePrimaryCtxReset_v2(0) == 0
    del owner


def cycle(module: Any, kind: Any) -> None:
    # A cycle is finalized oldest first, unless a collection has put its members into different generations.
    gc.disable()
    owner = kind(module.Stream(), 1024)
    owner.itself = owner
    del owner
    gc.collect()


cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
mistake = {"copy": copy_it, "fork": fork, "reset": reset, "cycle": cycle}[sys.argv[1]]
binding = importlib.import_module(sys.argv[2])
mistake(binding, getattr(binding, sys.argv[3]))
cukeep.flush()
counters = cukeep.get_counters()
assert counters.live == counters.failed == 0
