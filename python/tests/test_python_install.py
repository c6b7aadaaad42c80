"""The wheel's contents, each way of installing it, and the examples that build on it."""

import re
import shlex
import shutil
import sys
import zipfile

import pytest
from pythontest import CC, ROOT, SITE, WORK, assert_clean, attempt, on_wheel, pip, run

QUICKSTART_OUTPUT = "released 0x1234\nthe view still reads 42\n"
# Unoptimized, since what is tested is that the sources are complete; and cargo keeps its dependencies between runs.
QUICK_BUILD = [
    "--config-settings=cmake.build-type=Debug",
    "--config-settings=cmake.define.CMAKE_C_FLAGS_DEBUG=-O0",
    "--config-settings=cmake.define.CMAKE_CXX_FLAGS_DEBUG=-O0",
    "--config-settings=cmake.define.CUKEEP_CARGO_PROFILE=dev",
    f"--config-settings=cmake.define.CUKEEP_CARGO_TARGET_DIR={WORK / 'cargo'}",
]
# The versions of an example's build requirements. An older pip reads the first variable, and a newer one the second.
PINS = dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], ROOT / "requirements-dev.txt")


def check_install(folder, *arguments, python=sys.executable):
    """Installs into a fresh virtual environment, and returns its Python."""
    run(python, "-m", "venv", "--without-pip", folder / "venv")
    fresh = folder / "venv/bin/python"
    pip("install", *arguments, python=fresh, cwd=folder, CARGO_INCREMENTAL=0, CARGO_PROFILE_DEV_DEBUG=0)
    assert_clean(attempt(fresh, ROOT / "examples/python/quickstart.py", cwd=folder), QUICKSTART_OUTPUT)
    return fresh


def test_the_one_wheel_installs_on_each_python(wheel, python, tmp_path):
    check_install(tmp_path, "--no-index", wheel, python=python)


@pytest.mark.xdist_group("cargo")
def test_an_sdist_installs(tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, ROOT)
    check_install(tmp_path, *QUICK_BUILD, *tmp_path.glob("*.tar.gz"))


@pytest.mark.xdist_group("cargo")
def test_a_git_url_installs(tmp_path):
    """The repository is a snapshot of the working tree, so that uncommitted changes are tested too."""
    repository = tmp_path / "repository"
    run("git", "init", "--quiet", repository)
    git = ["git", f"--git-dir={repository / '.git'}", f"--work-tree={ROOT}", "-c", "commit.gpgsign=false"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "--no-verify", "-m", "Snapshot")
    check_install(tmp_path, *QUICK_BUILD, f"git+file://{repository}")


def test_the_wheels_contents(wheel):
    assert "-cp39-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {name.removeprefix("cukeep/") for name in archive.namelist()}
        assert archive.read("cukeep/lib/libcukeep.so") == b"INPUT(libcukeep.so.1)\n"
    assert {name for name in names if "libcukeep.so" in name} == {"lib/libcukeep.so", "lib/libcukeep.so.1"}
    assert names >= {
        *("include/cukeep.h", "include/cukeep.hpp", "lib/cmake/cukeep/cukeep-config.cmake", "bin/cukeep-gpu-check"),
        *("__init__.pxd", "cukeep.cdef", "ctypes.py", "_core.pyi", "py.typed", "_core.abi3.so"),
    }


def test_the_stubs_match_the_module(tmp_path):
    allowed = tmp_path / "allowed"
    # Cython's own names, constructors without a signature, and slots that have a name only from 3.12.
    names = ("__test__", "(Object|Hold).__init__", "Buffer.__(release_)?buffer__")
    allowed.write_text("".join(f"cukeep._core.{name}\n" for name in names))
    command = [sys.executable, "-m", "mypy.stubtest", "--allowlist", allowed, "--ignore-unused-allowlist"]
    run(*command, "cukeep._core", cwd=tmp_path, PYTHONPATH=SITE)


def test_config_builds_the_c_example(tmp_path):
    def config(*options):
        return on_wheel(sys.executable, "-m", "cukeep", "config", *options).stdout

    flags = shlex.split(config("--cflags", "--libs"))
    run(*CC, ROOT / "examples/c/main.c", *flags, "-o", tmp_path / "main")
    assert "still holds 42" in run(tmp_path / "main", LD_LIBRARY_PATH=config("--library-dir").strip())
    found = dict(line.split(maxsplit=1) for line in config().splitlines())
    assert found["version"] == re.search(r'^version = "(.+)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
    inside = {"include": "cukeep.h", "cmake": "cukeep-config.cmake", "pkgconfig": "cukeep.pc", "cython": "cukeep"}
    assert all((ROOT / found[f"{name}-dir"] / file).exists() for name, file in inside.items())


def test_the_cffi_example():
    result = on_wheel(sys.executable, ROOT / "examples/cffi/binding.py")
    assert_clean(result, "the buffer still holds 42 and 3 objects live\nwithout it 0 do\n")


def test_the_cython_example_is_a_wheel_that_shares_the_table(wheel, tmp_path):
    source = shutil.copytree(ROOT / "examples/cython", tmp_path / "source")
    pip("wheel", "--no-deps", "--find-links", wheel.parent, *QUICK_BUILD[:2], "--wheel-dir", tmp_path, source, **PINS)
    (downstream,) = tmp_path.glob("queues-*.whl")
    with zipfile.ZipFile(downstream) as archive:
        assert not any("libcukeep" in name for name in archive.namelist())
    fresh = check_install(tmp_path, wheel, downstream, "cffi")
    assert_clean(attempt(fresh, source / "share.py"), "statuses [0, 0, 0, 0] live 1\nreleased 1\n")


def test_the_nanobind_example_is_a_wheel_whose_objects_may_die_under_the_gil(wheel, tmp_path):
    source = shutil.copytree(ROOT / "examples/nanobind", tmp_path / "source")
    pip("wheel", "--no-deps", "--find-links", wheel.parent, *QUICK_BUILD[:3], "--wheel-dir", tmp_path, source, **PINS)
    fresh = check_install(tmp_path, wheel, *tmp_path.glob("plans-*.whl"))
    lines = [
        "size 64",
        "del returned with 1 plan alive",
        "after a flush 0",
        "a closed plan raises",
        "1 is left at exit",
    ]
    assert_clean(attempt(fresh, source / "use.py"), "".join(f"{line}\n" for line in lines))


def test_clone_and_destroy_in_a_nogil_function_never_take_the_gil(tmp_path):
    """The second function is the twin: it calls the same through a declaration that may raise."""
    (tmp_path / "probe.pyx").write_text(
        "cimport cukeep\n"
        "from libc.stdint cimport uint64_t\n"
        "cdef extern from 'cukeep.h':\n"
        "    int may_raise 'cukeep_destroy' (uint64_t) except * nogil\n"
        "cdef void ours(uint64_t id) noexcept nogil:\n"
        "    cukeep.cukeep_clone(id, &id)\n"
        "    cukeep.cukeep_destroy(id)\n"
        "    cukeep.cukeep_destroy_later(id)\n"
        "cdef void twin(uint64_t id) noexcept nogil:\n"
        "    may_raise(id)\n"
    )
    run(sys.executable, "-m", "cython", "-3", "probe.pyx", cwd=tmp_path, PYTHONPATH=SITE)
    code = re.sub(r"/\*.*?\*/", "", (tmp_path / "probe.c").read_text(), flags=re.DOTALL)
    ours, twin = (
        re.search(rf"_5probe_{name}\([^;]*?\) {{\n(.*?)\n}}", code, re.DOTALL)[1] for name in ("ours", "twin")
    )
    assert re.findall(r"(\w+)\(", ours) == ["cukeep_clone", "cukeep_destroy", "cukeep_destroy_later"]
    assert "GIL" in twin
    declarations = (SITE / "cukeep/__init__.pxd").read_text()
    assert re.findall(r"^cdef .*", declarations, re.MULTILINE) == ['cdef extern from "cukeep.h" nogil:']
