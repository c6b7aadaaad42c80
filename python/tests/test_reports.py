"""What CUKEEP_DIAGNOSTICS prints, and that nothing does without it."""

import re
import sys

import pytest
from pythontest import assert_clean, on_wheel

PRELUDE = "import os, sys, cukeep; from cukeep import ctypes as raw; from support import immortal\n"
LEAK = """
pool = cukeep.PoolAllocator(cukeep.Allocator(0))
pool.label = "scratch"
for _ in range(1000):
    immortal(cukeep.Buffer(1024, allocator=pool))
dropped_with_the_modules = cukeep.Buffer(8)
"""
STALE = """
id = cukeep.Event(cukeep.HOST).id
assert (raw.cukeep_destroy(id), raw.cukeep_destroy_later(id), raw.cukeep_destroy(7)) == (1, 1, 2)
"""


def stderr_of(program, words):
    result = on_wheel(sys.executable, "-c", PRELUDE + program, CUKEEP_DIAGNOSTICS=words)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return result.stderr


@pytest.mark.parametrize("settings", [{}, {"CUKEEP_DIAGNOSTICS": ""}, {"CUKEEP_DIAGNOSTICS": "origins"}])
def test_silence_is_the_default(settings):
    assert_clean(on_wheel(sys.executable, "-c", PRELUDE + LEAK + STALE, **settings))


def test_the_report_at_exit_is_grouped():
    assert stderr_of(LEAK, "leaks").splitlines() == [
        "cukeep: at exit, 1002 objects left behind",
        '  1 x pool allocator "scratch" on device 0, 2.0 MiB reserved, destroyed but held by buffer on device 0',
        "  1000 x buffer on device 0, 1000.0 KiB",
        '  1 x plain allocator on device 0, destroyed but held by pool allocator "scratch" on device 0',
    ]
    assert "1000.0 KiB\n      created at <string>:6 in <module>\n" in stderr_of(LEAK, "Leaks, ORIGINS")


def test_a_forked_child_reports_only_its_own():
    program = "immortal(cukeep.Event(-1))\nif os.fork() == 0: sys.exit()\nos.wait()"
    expected = "cukeep: at exit, nothing left behind\ncukeep: at exit, 1 object left behind\n  1 x event on the host\n"
    assert stderr_of(program, "leaks") == expected


@pytest.mark.parametrize(("words", "call"), [("strict", ""), ("", "cukeep.set_diagnostics(strict=True)")])
def test_strict_reports_each_stale_destroy(words, call):
    report = r"cukeep: cukeep_destroy: id (0x\w+) was destroyed earlier\n(    at .+\n)+"
    report += r"cukeep: cukeep_destroy_later: id \1 was destroyed earlier\n"
    assert re.fullmatch(report, stderr_of(call + STALE, words))


def test_an_unknown_word_is_named_and_the_others_work():
    assert stderr_of("", "leek,leaks") == (
        'cukeep: CUKEEP_DIAGNOSTICS: "leek" is none of origins, leaks, strict\ncukeep: at exit, nothing left behind\n'
    )
