"""Projects that use cukeep in each supported way. They start from a git repository made of the working tree."""

import re
import shlex
import shutil
import sys
import tomllib

import pytest
from packagetest import CC, ROOT, attempt, check_example, run

# One worker runs them all, so that cargo compiles the dependencies once.
pytestmark = pytest.mark.xdist_group("consumers")

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A clone with every file that git would not ignore, whether committed or not."""
    folder = tmp_path_factory.mktemp("source")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false"]
    run(*git, "init", "--bare", "--initial-branch=main", folder / "cukeep.git")
    for command in (["add", "--all"], ["commit", "--message=Snapshot"]):
        run(*git, f"--git-dir={folder}/cukeep.git", f"--work-tree={ROOT}", *command, cwd=ROOT)
    run(*git, "clone", "cukeep.git", "with space", cwd=folder)
    yield folder / "with space"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def prefix(checkout, tmp_path_factory):
    """Installed by the three plain commands, then moved."""
    generator = "Unix Makefiles" if shutil.which("make") else "Ninja"
    run("cmake", "-S", ".", "-B", "b", cwd=checkout, CMAKE_GENERATOR=generator)
    run("cmake", "--build", "b", cwd=checkout)
    run("cmake", "--install", "b", "--prefix", "p", cwd=checkout)
    return (checkout / "p").rename(tmp_path_factory.mktemp("installed") / "moved")


@pytest.fixture(scope="module")
def libdir(prefix):
    (library,) = prefix.rglob("libcukeep.so.1")
    return library.parent


def build(source, folder, *options):
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *options)
    run("cmake", "--build", folder)


def write_consumer(folder, obtain_cukeep):
    """The C example, in a project that gets cukeep by the given lines."""
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(consumer C)
        {obtain_cukeep}
        add_executable(consumer "{ROOT}/examples/c/main.c")
        target_link_libraries(consumer PRIVATE cukeep::cukeep)
    """)


def test_installs_these_files_and_no_others(prefix, libdir):
    assert {path for path in prefix.rglob("*") if not path.is_dir()} == {
        prefix / "include/cukeep.h",
        prefix / "include/cukeep.hpp",
        prefix / "include/cukeep_pmr.hpp",
        prefix / "include/cukeep_rmm.hpp",
        prefix / "bin/cukeep-gpu-check",
        libdir / "libcukeep_shim.so",
        libdir / "libcukeep_shim_static.a",
        libdir / "cukeep_shim_static.rsp",
        libdir / "libcukeep.so",
        libdir / "libcukeep.so.1",
        libdir / "cmake/cukeep/cukeep-config.cmake",
        libdir / "cmake/cukeep/cukeep-config-version.cmake",
        libdir / "pkgconfig/cukeep.pc",
        libdir / "pkgconfig/cukeep-shim-static.pc",
    }
    assert (libdir / "libcukeep.so").readlink().as_posix() == "libcukeep.so.1"
    assert "Library soname: [libcukeep.so.1]" in run("readelf", "--dynamic", libdir / "libcukeep.so.1")


def test_plain_build_looks_for_neither_python_nor_cuda(checkout, prefix):
    variables = re.findall(r"^(\w+):", (checkout / "b/CMakeCache.txt").read_text(), re.MULTILINE)
    assert "CUKEEP_CARGO" in variables
    assert [name for name in variables if re.search("python|cuda", name, re.IGNORECASE)] == []


def test_plain_build_writes_nothing_among_the_sources(checkout, prefix):
    assert run("git", "status", "--porcelain", "--ignored", cwd=checkout) == "?? b/\n"


def test_second_build_leaves_the_library_alone(checkout, prefix):
    library = checkout / "b/lib/libcukeep.so.1"
    before = library.stat().st_mtime_ns
    run("cmake", "--build", "b", cwd=checkout)
    assert library.stat().st_mtime_ns == before


def test_library_has_the_version_of_the_package(libdir):
    major, minor, patch = map(int, VERSION.split("."))
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cukeep_version())"
    assert int(run(sys.executable, "-c", code, libdir / "libcukeep.so.1")) == major * 1000000 + minor * 1000 + patch


@pytest.mark.parametrize("name", ["c", "cpp"])
def test_find_package_from_a_moved_prefix(name, prefix, libdir, tmp_path):
    build(ROOT / "examples" / name, tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    check_example(name, tmp_path / f"example_{name}")
    assert f"libcukeep.so.1 => {libdir}/libcukeep.so.1" in run("ldd", tmp_path / f"example_{name}")


@pytest.mark.parametrize(
    ("wanted", "found"), [(f"{VERSION} EXACT", True), ("0.1", True), ("999", False)], ids=["own", "first", "future"]
)
def test_find_package_twice_with_a_version(wanted, found, prefix, tmp_path):
    write_consumer(tmp_path, f"find_package(cukeep {wanted} REQUIRED)\n" * 2)
    result = attempt("cmake", "-S", tmp_path, "-B", tmp_path / "b", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert (result.returncode == 0) == found, result.stderr
    assert found or f"version: {VERSION}" in result.stderr


def test_pkg_config_from_a_moved_prefix(libdir, tmp_path):
    def pkg_config(*query):
        return shlex.split(run("pkg-config", *query, "cukeep", PKG_CONFIG_PATH=libdir / "pkgconfig"))

    assert pkg_config("--modversion") == [VERSION]
    run(*CC, ROOT / "examples/c/main.c", *pkg_config("--cflags", "--libs"), "-o", tmp_path / "consumer")
    check_example("c", tmp_path / "consumer", LD_LIBRARY_PATH=libdir)


def test_add_subdirectory(checkout, prefix, tmp_path):
    write_consumer(tmp_path, f'add_subdirectory("{checkout}" cukeep EXCLUDE_FROM_ALL)')
    build(tmp_path, tmp_path / "b", f"-DCUKEEP_CARGO_TARGET_DIR={checkout}/b/cargo")
    check_example("c", tmp_path / "b/consumer")


def test_prebuilt_library_needs_no_cargo(checkout, libdir, tmp_path):
    write_consumer(tmp_path, f'add_subdirectory("{checkout}" cukeep)')
    build(tmp_path, tmp_path / "b", f"-DCUKEEP_PREBUILT_LIBRARY={libdir}/libcukeep.so.1", "-DCUKEEP_CARGO=false")
    check_example("c", tmp_path / "b/consumer")


def test_fetch_content_from_a_git_url(checkout, prefix, tmp_path):
    write_consumer(
        tmp_path,
        f"""include(FetchContent)
        FetchContent_Declare(cukeep GIT_REPOSITORY "file://{checkout.parent}/cukeep.git" GIT_TAG main)
        FetchContent_MakeAvailable(cukeep)""",
    )
    build(tmp_path, tmp_path / "b", f"-DCUKEEP_CARGO_TARGET_DIR={checkout}/b/cargo")
    check_example("c", tmp_path / "b/consumer")


@pytest.fixture(scope="module")
def cargo_run(checkout, prefix, tmp_path_factory):
    """Runs a Rust program that depends on what `cargo package` makes of the crate, with the given variables."""
    folder = tmp_path_factory.mktemp("rust")
    (cargo,) = re.findall(r"^CUKEEP_CARGO:\w+=(.*)", (checkout / "b/CMakeCache.txt").read_text(), re.MULTILINE)
    unset = {"CUKEEP_LIB_DIR": "", "PKG_CONFIG_PATH": "", "PKG_CONFIG_LIBDIR": "", "CARGO_TARGET_DIR": folder / "t"}
    run(cargo, "package", "--locked", cwd=checkout / "rust", **unset | {"CUKEEP_LIB_DIR": checkout / "b/lib"})
    (folder / "Cargo.toml").write_text(f"""
        package = {{ name = "consumer", edition = "2024" }}
        bin = [{{ name = "consumer", path = "main.rs" }}]
        dependencies.cukeep.path = "t/package/cukeep-{VERSION}"
    """)
    (folder / "main.rs").write_text("fn main() { cukeep::Stream::new(cukeep::Device::HOST).unwrap(); }")
    (folder / "build.rs").write_text(
        'fn main() { println!("cargo::rustc-link-arg=-Wl,-rpath,{}", std::env::var("DEP_CUKEEP_LIB_DIR").unwrap()); }'
    )
    return lambda **settings: attempt(cargo, "run", "--offline", "--quiet", cwd=folder, **unset | settings)


def test_rust_crate_finds_a_moved_prefix(cargo_run, libdir):
    for settings in ({"PKG_CONFIG_PATH": libdir / "pkgconfig"}, {"CUKEEP_LIB_DIR": libdir}):
        result = cargo_run(**settings)
        assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("folder", "cause"), [("", "pkg-config failed"), ("lib", "not an absolute path"), (ROOT, "has no libcukeep.so")]
)
def test_rust_crate_says_how_to_get_the_library(cargo_run, folder, cause):
    result = cargo_run(CUKEEP_LIB_DIR=folder)
    assert result.returncode != 0 and cause in result.stderr and "cmake --install" in result.stderr, result.stderr
