"""Runs NumPy's own tests of numeric, indexing and DLPack on a cukeep pool, and prints what the counters saw."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy
import pytest

import cukeep
import cukeep.hooks.numpy

pool = cukeep.Allocator.from_description("pool | statistics", cukeep.HOST)
cukeep.device_set_allocator(cukeep.HOST, pool)
cukeep.hooks.numpy.enable()

tests = Path(numpy.__file__).parent / "_core/tests"
files = [str(tests / f"test_{name}.py") for name in ("numeric", "indexing", "dlpack")]
status = pytest.main(["-q", "-p", "no:cacheprovider", "--assert=plain", "-c", "/dev/null", *files])
counted = {"reserved": pool.get_pool_usage().reserved, "handler": numpy._core.multiarray.get_handler_name()}
print(json.dumps(counted | asdict(pool.get_statistics()) | asdict(cukeep.get_counters())))
sys.exit(status)
