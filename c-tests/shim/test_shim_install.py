"""The shim's targets and flags, as a project finds them in an installed prefix."""

import re
import shlex

import pytest
from packagetest import run
from shimtest import BUILD, HERE, archive, attempt, compile_c, output_of

pytestmark = pytest.mark.xdist_group("shim-install")

# It lacks most rows of the table, as an older runtime lacks some.
RUNTIME = "int cudaFree(void *pointer) { return 13; }"
RELEASES = r"""#include <stdio.h>
    #include <stdlib.h>
    int cudaFree(void *);
    static void release(void) { printf("%d ", cudaFree(0)); }
    int ENTRY(void) { release(); return atexit(release); }"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "with space")


def build_project(folder, prefix, targets):
    head = "cmake_minimum_required(VERSION 3.20)\nproject(consumer C)\nfind_package(cukeep REQUIRED)\n"
    (folder / "CMakeLists.txt").write_text(head + targets)
    run("cmake", "-S", folder, "-B", folder / "b", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder / "b")


def test_the_target_gets_ahead_of_cuda_in_a_moved_prefix(prefix, tmp_path):
    cublas = compile_c(
        tmp_path / "libcublas.so.13", "int cublasCreate_v2() { return 0; } int cublasDestroy_v2() { return 13; }"
    )
    (tmp_path / "main.c").write_text(
        "int destroy(void), destroy_at_exit(void);\nint main() { return destroy_at_exit() || destroy() != 13; }"
    )
    targets = f"""
        add_executable(consumer main.c "{HERE}/module.c")
        target_link_options(consumer PRIVATE LINKER:--as-needed)
        target_link_libraries(consumer PRIVATE "{cublas}" cukeep::shim)
    """
    build_project(tmp_path, prefix, targets)
    assert output_of(attempt(tmp_path / "b/consumer")) == "0 "
    assert re.search(rf"libcukeep.so.1 => {re.escape(str(prefix))}/", run("ldd", tmp_path / "b/consumer"))


def test_the_static_target_covers_a_program_and_a_module_each_with_its_own_runtime(prefix, tmp_path):
    (tmp_path / "releases.c").write_text(RELEASES)
    targets = f"""
        add_executable(consumer releases.c)
        target_compile_definitions(consumer PRIVATE ENTRY=main)
        target_link_libraries(consumer PRIVATE "{archive(tmp_path / "libfirst.a", RUNTIME)}" cukeep::shim_static)
        add_library(module MODULE releases.c)
        target_link_libraries(module PRIVATE cukeep::shim_static
                              "{archive(tmp_path / "libsecond.a", RUNTIME.replace("13", "12"))}")
    """
    build_project(tmp_path, prefix, targets)
    assert output_of(attempt(tmp_path / "b/consumer")) == "13 0 "
    module = tmp_path / "b/libmodule.so"
    host = compile_c(tmp_path / "host", HERE / "host.c", "-ldl")
    assert output_of(attempt(host, "local", module, "ENTRY", module)) == "12 0 0 "


@pytest.mark.parametrize("is_first", [False, True])
def test_pkg_configs_flags_cover_a_static_runtime_in_either_order(prefix, tmp_path, is_first):
    description = next(prefix.rglob("cukeep-shim-static.pc"))
    flags = shlex.split(run("pkg-config", "--libs", description.stem, f"--with-path={description.parent}"))
    runtime = archive(tmp_path / "libruntime.a", RUNTIME)
    libraries = [*flags, runtime] if is_first else [runtime, *flags]
    program = compile_c(tmp_path / "program", RELEASES, "-DENTRY=main", "-Wl,--as-needed", *libraries)
    assert output_of(attempt(program, folders=[description.parents[1]])) == "13 0 "
