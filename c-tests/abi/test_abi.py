"""The ABI only grows."""

import os
import re
import subprocess
from pathlib import Path

import abi
import pytest

BUILD = Path(os.environ.get("CUKEEP_BUILD_DIR", abi.HEADER.parents[1] / "build"))

pytestmark = pytest.mark.xdist_group("abi")


@pytest.fixture(scope="module")
def facts():
    return abi.describe(abi.HEADER.read_text())


def test_nothing_was_removed_or_changed(facts):
    assert sorted(abi.promised() - facts) == []


def test_every_addition_is_listed(facts):
    assert sorted(facts - abi.promised()) == [], "run: python c-tests/abi/abi.py"


def test_the_library_exports_every_listed_function():
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", BUILD / "lib/libcukeep.so.1"], text=True)
    functions = {fact.split()[1].rstrip(":") for fact in abi.promised() if fact.startswith("function ")}
    assert "cukeep_destroy" in functions
    assert functions - set(symbols.split()) == set()


def test_the_current_device_is_tried_on_every_function_that_takes_a_device():
    takers = re.findall(r"(cukeep_\w+)\([^;()]*\bint32_t device\b", abi.HEADER.read_text())
    cases = (abi.HEADER.parents[1] / "c-tests/cuda/current_device.cpp").read_text()
    assert sorted(re.findall(r'^    (?:CREATES\(|\{")(cukeep_\w+)', cases, re.MULTILINE)) == sorted(takers) != []


def test_each_kind_of_break_is_noticed_and_growth_is_not_one(facts):
    header = abi.HEADER.read_text()
    for old, new in {
        "#define CUKEEP_ERROR_BUSY 10": "#define CUKEEP_ERROR_BUSY 12",
        "cukeep_status cukeep_flush(void);": "",
        "cukeep_destroy(uint64_t id)": "cukeep_destroy(uint32_t id)",
        "(*cukeep_destructor)(void *native)": "(*cukeep_destructor)(void *renamed)",
        "    int32_t code;": "    int64_t code;",
        "} cukeep_bin;": "int more; } cukeep_bin;",
        "} cukeep_counters;": "int more; } cukeep_counters;",
    }.items():
        assert header.count(old) == 1
        header = header.replace(old, new)
    broken = {fact.split()[1].rstrip(":") for fact in facts - abi.describe(header)}
    fields = {"cukeep_vendor_error.code", "cukeep_vendor_error.message"}
    assert broken == {"CUKEEP_ERROR_BUSY", "cukeep_flush", "cukeep_destroy", "cukeep_bin", *fields}
