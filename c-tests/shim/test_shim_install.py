"""cukeep::shim, as a project finds it in an installed prefix."""

import re

from packagetest import run
from shimtest import BUILD, HERE, attempt, compile_c, output_of


def test_the_target_gets_ahead_of_cuda_in_a_moved_prefix(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "with space")
    cublas = compile_c(
        tmp_path / "libcublas.so.13", "int cublasCreate_v2() { return 0; } int cublasDestroy_v2() { return 13; }"
    )
    (tmp_path / "main.c").write_text(
        "int destroy(void), destroy_at_exit(void);\nint main() { return destroy_at_exit() || destroy() != 13; }"
    )
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(consumer C)
        find_package(cukeep REQUIRED)
        add_executable(consumer main.c "{HERE}/module.c")
        target_link_options(consumer PRIVATE LINKER:--as-needed)
        target_link_libraries(consumer PRIVATE "{cublas}" cukeep::shim)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "b", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "b")
    assert output_of(attempt(tmp_path / "b/consumer")) == "0 "
    assert re.search(rf"libcukeep.so.1 => {re.escape(str(prefix))}/", run("ldd", tmp_path / "b/consumer"))
