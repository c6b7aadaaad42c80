"""The files that scripts/dist wrote, used as their users would. scripts/deep/dist makes them and runs this."""

import os
import re
import shlex
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packagetest import BUILD, CC, ROOT, attempt, check_example, run

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
PLATFORM = "manylinux_2_28_x86_64"
PYTHONS = {"abi3": ROOT / ".venv/dist-checks/bin/python", "free-threaded": os.environ["FREE_THREADED_PYTHON"]}
FREE_TAG = run(PYTHONS["free-threaded"], "-c", "import sys; print(end='cp%d%d' % sys.version_info[:2])")

PACKAGES = BUILD / "packages"
ARCHIVE = PACKAGES / f"cukeep-{VERSION}-linux-x86_64.tar.gz"
SDIST = PACKAGES / f"cukeep-{VERSION}.tar.gz"
WHEELS = {
    "abi3": PACKAGES / f"cukeep-{VERSION}-cp39-abi3-{PLATFORM}.whl",
    "free-threaded": PACKAGES / f"cukeep-{VERSION}-{FREE_TAG}-{FREE_TAG}t-{PLATFORM}.whl",
}

TOOLCHAIN = ROOT / ".venv/manylinux"
OLD_GLIBC = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64"
OLD_LOADER = [OLD_GLIBC / "ld-2.28.so", "--inhibit-cache", "--library-path", OLD_GLIBC]
OLD_RUNTIME = f"{TOOLCHAIN}/lib/libgcc_s.so.1:{TOOLCHAIN}/lib/libstdc++.so.6"
CONDA_LIBGCC = ROOT / ".venv/dist-checks/lib/libgcc_s.so.1"
# The newest symbol versions that manylinux_2_28 allows.
NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}

QUICKSTART = ROOT / "examples/python/quickstart.py"


def check_quickstart(*python, **options):
    result = attempt(*python, "-I", "-W", "error", QUICKSTART, cwd="/", **options)
    assert (result.returncode, result.stdout, result.stderr) == (0, "released 0x1234\nthe view still reads 42\n", "")


def install(python, folder, *arguments, **options):
    """Installs into a fresh virtual environment, and returns its Python."""
    run(python, "-m", "venv", folder / "venv")
    fresh = folder / "venv/bin/python"
    run(fresh, "-m", "pip", "install", *arguments, cwd=folder, **options)
    return fresh


def binaries(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    found = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert found
    return found


def too_new(binary):
    needs = run("readelf", "--version-info", "--wide", binary).partition("Version needs")[2]
    return [
        f"{family}_{version}"
        for family, version in re.findall(r"Name: ([A-Z]+)_(\S+)", needs)
        if not version[0].isdigit() or tuple(map(int, version.split("."))) > NEWEST[family]
    ]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The archive, unpacked and then moved."""
    folder = tmp_path_factory.mktemp("archive")
    run("tar", "--extract", "--file", ARCHIVE, cwd=folder)
    (top,) = folder.iterdir()
    assert top.name == f"cukeep-{VERSION}-linux-x86_64"
    return top.rename(tmp_path_factory.mktemp("elsewhere") / "moved")


@pytest.fixture(scope="module", params=WHEELS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def python(kind, tmp_path_factory):
    """An interpreter that has the wheel, installed with no index and no program on the PATH."""
    return install(PYTHONS[kind], tmp_path_factory.mktemp(kind), "--no-index", WHEELS[kind], PATH="/nonexistent")


@pytest.fixture(scope="module")
def package(python):
    return Path(run(python, "-I", "-c", "import cukeep; print(end=cukeep.__path__[0])"))


def check_binaries(folder):
    for binary in binaries(folder):
        assert too_new(binary) == [], binary
        paths = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", run("readelf", "--dynamic", "--wide", binary))
        assert all(each.startswith("$ORIGIN") for path in paths for each in path.split(":")), binary
    for file in filter(Path.is_file, folder.rglob("*")):
        assert all(f"{path}/".encode() not in file.read_bytes() for path in (ROOT, Path.home() / ".cargo")), file


def test_these_files_and_no_others():
    assert set(PACKAGES.iterdir()) == {ARCHIVE, SDIST, *WHEELS.values()}


def test_auditwheel_agrees_with_the_tag(kind):
    report = " ".join(run("auditwheel", "show", WHEELS[kind]).split())
    assert int(re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_x86_64"', report)[1]) <= 28


def test_a_wheel_has_the_archives_library_once_and_under_its_own_name(kind, prefix):
    with zipfile.ZipFile(WHEELS[kind]) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist()} == {"cukeep", f"cukeep-{VERSION}.dist-info"}
        assert wheel.read("cukeep/lib/libcukeep.so.1") == (prefix / "lib/libcukeep.so.1").read_bytes()
    assert "Library soname: [libcukeep.so.1]" in run("readelf", "--dynamic", prefix / "lib/libcukeep.so.1")


def test_a_wheel_has_every_file_of_the_package_and_of_the_archive(kind, prefix):
    """Among them are the sources that the hook for PyTorch compiles, and the static shim."""
    sources = run("git", "ls-files", "cukeep", cwd=ROOT / "python").splitlines()
    native = [f"cukeep/{path.relative_to(prefix)}" for path in prefix.glob("*/**/*") if path.is_file()]
    wanted = {*sources, *native}
    assert {"cukeep/hooks/_torch/allocator.cpp", "cukeep/lib/libcukeep_shim_static.a"} <= wanted
    with zipfile.ZipFile(WHEELS[kind]) as wheel:
        assert wanted <= set(wheel.namelist())


def test_a_wheel_runs_without_a_compiler(python):
    check_quickstart(python, PATH="/nonexistent")


def test_a_wheel_needs_no_newer_system_and_names_no_folder_of_this_one(package):
    check_binaries(package)


def test_a_wheel_runs_on_glibc_2_28(python, package):
    check_quickstart(*OLD_LOADER, python, LD_PRELOAD=OLD_RUNTIME)
    load = (
        "import ctypes, os, sys, cukeep; list(map(ctypes.CDLL, sys.argv[1:])); print(os.confstr('CS_GNU_LIBC_VERSION'))"
    )
    libraries = binaries(package / "lib")
    assert run(*OLD_LOADER, python, "-I", "-c", load, *libraries, LD_PRELOAD=OLD_RUNTIME) == "glibc 2.28\n"
    assert run(*OLD_LOADER, package / "bin/cukeep-gpu-check", "--list", LD_PRELOAD=OLD_RUNTIME)


def test_the_gpu_check_of_a_wheel_is_executable(package):
    assert run(package / "bin/cukeep-gpu-check", "--list")


def test_the_sdist_has_what_a_build_reads_and_no_more():
    with tarfile.open(SDIST) as sdist:
        names = {name.removeprefix(f"cukeep-{VERSION}/") for name in sdist.getnames()}
    sources = ["cmake", "gpu-check", "include", "python", "shim", "src", ":!python/tests"]
    sources += ["CMakeLists.txt", "Cargo.*", "LICENSE-*", "README.md", "build.rs", "pyproject.toml"]
    assert names == {"PKG-INFO", *run("git", "ls-files", *sources, cwd=ROOT).splitlines()}


def test_the_sdist_builds_outside_the_checkout(tmp_path):
    """With this machine's compilers, and unoptimized, since what is tested is that the sources are complete."""
    settings = ["cmake.build-type=Debug", "cmake.define.CUKEEP_CARGO_PROFILE=dev"]
    options = [f"--config-settings={setting}" for setting in settings]
    check_quickstart(install(sys.executable, tmp_path, "--no-cache-dir", *options, SDIST))


def test_the_archive_needs_no_newer_system_and_names_no_folder_of_this_one(prefix):
    check_binaries(prefix)


def test_the_check_of_symbol_versions_can_fail(tmp_path):
    (tmp_path / "new.c").write_text("int gettid(void);\nint main(void) { return gettid(); }\n")
    run(*CC, "new.c", cwd=tmp_path)
    assert "GLIBC_2.30" in too_new(tmp_path / "a.out")


def test_the_moved_archive_builds_the_example_with_cmake(prefix, tmp_path):
    run("cmake", "-S", ROOT / "examples/c", "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    check_example("c", tmp_path / "example_c")
    assert f"libcukeep.so.1 => {prefix}/lib/libcukeep.so.1" in run("ldd", tmp_path / "example_c")


@pytest.mark.parametrize("modules", ["cukeep", "cukeep cukeep-shim-static"])
@pytest.mark.parametrize("glibc", ["this", "2.28"])
def test_the_moved_archive_builds_the_example_with_pkg_config(modules, glibc, prefix, tmp_path):
    compiler, loader = (CC, []) if glibc == "this" else ([TOOLCHAIN / "bin/x86_64-conda-linux-gnu-gcc"], OLD_LOADER)
    flags = run("pkg-config", "--cflags", "--libs", *modules.split(), PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    # The whole of the static shim is linked, since its symbols have no versions until then.
    flags = ["-Wl,--no-as-needed,--whole-archive", *shlex.split(flags), "-Wl,--no-whole-archive"]
    # The static shim expects a CUDA runtime beside it, of which it needs this one function.
    (tmp_path / "runtime.c").write_text("int cudaFree(void *pointer) { return pointer != 0; }\n")
    run(*compiler, ROOT / "examples/c/main.c", "runtime.c", *flags, f"-Wl,-rpath,{prefix}/lib", cwd=tmp_path)
    check_example("c", *loader, tmp_path / "a.out", LD_PRELOAD=OLD_RUNTIME if loader else "")


@pytest.mark.parametrize("other_thread", ["throws", "allocates"])
@pytest.mark.parametrize("runtime", ["glibc 2.28", "conda-forge's libgcc"])
def test_a_forked_child_works_where_the_unwinder_takes_a_lock(runtime, other_thread, prefix, tmp_path):
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lcukeep", f"-Wl,-rpath,{prefix}/lib", "-pthread"]
    run(TOOLCHAIN / "bin/x86_64-conda-linux-gnu-g++", ROOT / "c-tests/dist/forks.cpp", *flags, cwd=tmp_path)
    loader, preload = (OLD_LOADER, OLD_RUNTIME) if runtime == "glibc 2.28" else ([], CONDA_LIBGCC)
    assert run(*loader, tmp_path / "a.out", other_thread, LD_PRELOAD=preload) == "0 failed\n"


def test_the_licences_name_each_crate_in_the_library(kind, prefix):
    tree = run("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", cwd=ROOT)
    notice = (prefix / "LICENSE-THIRD-PARTY").read_text()
    assert {line.split()[0] for line in tree.splitlines()} - set(re.findall(r"[\w-]+", notice)) == {"cukeep"}
    with zipfile.ZipFile(WHEELS[kind]) as wheel:
        assert wheel.read(f"cukeep-{VERSION}.dist-info/licenses/LICENSE-THIRD-PARTY").decode() == notice


def test_the_conda_recipe_has_this_version():
    assert f'  version: "{VERSION}"\n' in (ROOT / "conda/recipe.yaml").read_text()


@pytest.mark.parametrize("arguments", [[], [""], ["--help"], ["one", "two"]], ids=str)
def test_the_script_refuses_other_arguments(arguments, tmp_path):
    result = attempt(ROOT / "scripts/dist", *arguments, cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.startswith("usage: scripts/dist DIR")
    assert list(tmp_path.iterdir()) == []
