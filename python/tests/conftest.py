"""Builds the wheel once, and makes each function `test_*` in cases/ a test that runs in a child of each Python.

A case passes if it exits with 0 and prints nothing. support.py describes the decorators that change that.
"""

import ast
import fcntl
import functools
import os
import shutil
import sys
import uuid

import pytest
from pythontest import (
    BUILD,
    CC,
    IS_FREE_THREADED,
    ROOT,
    SITE,
    TESTS,
    THIS_VERSION,
    WORK,
    assert_clean,
    interpreters,
    on_wheel,
    pip,
    run,
)


def build():
    for folder in ("wheel", "site", "support"):
        shutil.rmtree(WORK / folder, ignore_errors=True)
    settings = [f"build-dir={WORK / 'cmake'}", f"cmake.define.CUKEEP_PREBUILT_LIBRARY={BUILD / 'lib/libcukeep.so.1'}"]
    options = [f"--config-settings={setting}" for setting in settings]
    pip("wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", WORK / "wheel", *options, ROOT)
    pip("install", "--no-index", "--target", SITE, *(WORK / "wheel").glob("*.whl"))
    (WORK / "support").mkdir()
    compiler = [*CC, "-Wall", "-Wextra", "-Werror"]
    run(*compiler, "-shared", "-fPIC", TESTS / "support.c", "-o", WORK / "support/libsupport.so")
    run(*compiler, TESTS / "embed.c", "-o", WORK / "support/embed", "-ldl")


@functools.cache
def install():
    """Makes the wheel importable here and in children. A run's first worker builds it, in a folder that is kept."""
    this_run = os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex)
    WORK.mkdir(exist_ok=True)
    with (WORK / "built-for").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != this_run:
            build()
            stamp.truncate(0)
            stamp.write(this_run)
    sys.path.insert(0, str(SITE))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def wheel():
    (path,) = (WORK / "wheel").glob("*.whl")
    return path


@pytest.fixture(params=list(interpreters()))
def python(request):
    return interpreters()[request.param]


def case(module, function, executable, options):
    command = [executable, "-W", "error", "-c", f"import {module}; {module}.{function}()"]
    if executable != sys.executable:
        command.insert(1, "-S")

    def test(tmp_path):
        if IS_FREE_THREADED and "needs_gil" in options:
            pytest.skip(options["needs_gil"][0])
        runs = options.get("repeat", [1])[0]
        for _ in range(runs):
            result = on_wheel(*command, cwd=tmp_path)
            if "twin" in options and result.returncode != 0 and options["twin"] == ["a signal"]:
                assert result.returncode < 0 and result.stdout == "hazard ahead\n", result.stderr
                return
            if "twin" in options and options["twin"][0] in result.stderr:
                return
            assert_clean(result, "hazard ahead\n" if options.get("twin") == ["a signal"] else "")
        assert "twin" not in options, f"the unprotected twin survived {runs} run(s)"

    return test


class CaseFile(pytest.File):
    def collect(self):
        for function in ast.parse(self.path.read_text()).body:
            if not (isinstance(function, ast.FunctionDef) and function.name.startswith("test_")):
                continue
            options = {each.func.id: list(map(ast.literal_eval, each.args)) for each in function.decorator_list}
            for version in [THIS_VERSION] if "this_python" in options else interpreters():
                test = case(self.path.stem, function.name, interpreters()[version], options)
                yield Case.from_parent(self, name=f"{function.name}[{version}]", callobj=test)


class Case(pytest.Function):
    def reportinfo(self):
        return self.path, 0, self.name


class NotImported(pytest.File):
    def collect(self):
        return []


def pytest_collect_file(file_path, parent):
    if file_path.parent.name == "cases" and file_path.suffix == ".py":
        return CaseFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path, parent):
    """pytest would import a file of cases that is named on its command line."""
    return NotImported.from_parent(parent, path=module_path) if module_path.parent.name == "cases" else None


def pytest_collectstart(collector):
    if isinstance(collector, pytest.File):
        install()
