"""The package in different processes and on different machines: imports, embedding, vendor wheels and the doctor."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from pythontest import ROOT, SIM, SITE, TESTS, WORK, assert_clean, on_wheel, run


def test_importing_touches_no_cuda_no_thread_and_no_other_package(python):
    code = (
        "import os, sys; before = set(sys.modules); import cukeep\n"
        "files = [getattr(sys.modules[name], '__file__', None) for name in set(sys.modules) - before]\n"
        "ours, standard = os.path.dirname(cukeep.__file__), os.path.dirname(os.__file__)\n"
        "print([file for file in files if file and not file.startswith(ours)\n"
        "       and ('site-packages' in file or not file.startswith(standard))])\n"
        "print('libcuda' in open('/proc/self/maps').read(), len(os.listdir('/proc/self/task')))\n"
    )
    assert_clean(on_wheel(python, "-c", code), "[]\nFalse 1\n")


def test_the_package_uses_a_copy_that_is_already_loaded(python, tmp_path):
    theirs = shutil.copy(SITE / "cukeep/lib/libcukeep.so.1", tmp_path)
    code = (
        f"import ctypes; ctypes.CDLL({theirs!r}); import cukeep.ctypes\n"
        "print({line.split()[-1] for line in open('/proc/self/maps') if 'libcukeep' in line})"
    )
    assert_clean(on_wheel(python, "-c", code), f"{ {theirs} }\n")


def test_ctypes_and_cffi_declare_all_of_the_header():
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/cukeep.h").read_text(), flags=re.DOTALL)
    functions = re.findall(r"\b(cukeep_\w+)\(", header)
    constants = {name: int(value) for name, value in re.findall(r"#define (\w+) \(?(-?\d+)", header)}
    structs = re.findall(r"^} (\w+);", header, re.MULTILINE)
    assert len(functions) > 80 and len(constants) > 15 and len(structs) > 10
    code = (
        "import ctypes; from cukeep import ctypes as raw; from cukeep.cffi import ffi, lib\n"
        f"for name in {functions}:\n"
        "    theirs, ours = ffi.typeof(getattr(lib, name)).args, getattr(raw, name).argtypes\n"
        "    assert list(map(ffi.sizeof, theirs)) == list(map(ctypes.sizeof, ours)), name\n"
        f"assert all(getattr(raw, name) == getattr(lib, name) == value for name, value in {constants}.items())\n"
        f"assert all(ctypes.sizeof(getattr(raw, name)) == ffi.sizeof(name) for name in {structs})\n"
    )
    assert_clean(on_wheel(sys.executable, "-c", code))


def embedded(python, code):
    query = (
        "import sys, sysconfig; print(sys.base_prefix, *sysconfig.get_config_vars('LIBDIR', 'INSTSONAME'), sep='\\n')"
    )
    home, folder, name = run(python, "-c", query).splitlines()
    if ".so" not in name or not Path(folder, name).exists():
        pytest.skip(f"{python} has no shared library to embed")
    return on_wheel(WORK / "support/embed", Path(folder, name), code, PYTHONHOME=home)


def test_an_embedded_interpreter_finalizes_after_the_drivers_teardown(python):
    code = (
        "import atexit, cukeep\n"
        "stream, closed = cukeep.Stream(), cukeep.Handle('cublas')\n"
        "left = cukeep.Buffer(8, stream=stream), cukeep.Event(), cukeep.adopt(1, print)\n"
        "atexit.register(lambda: print(cukeep.is_exiting(), closed.close()))\n"
    )
    assert_clean(embedded(python, code), "True None\n")


def test_twin_of_an_embedded_interpreter(python):
    assert "violation: teardown" in embedded(python, "import support; left = support.UnprotectedStream()").stderr


def test_a_first_import_inside_an_atexit_function(python):
    """cukeep's own atexit function then never runs."""
    code = (
        "import atexit, os, support\n"
        "def late():\n"
        "    import cukeep.ctypes\n"
        "    handle = support.immortal(cukeep.adopt(1, lambda pointer: os._exit(3)))\n"
        "    support.after_python(cukeep.ctypes.cukeep_destroy, handle.id)\n"
        "atexit.register(late)\n"
    )
    assert_clean(on_wheel(python, "-c", code))


@pytest.mark.parametrize("finder", ["pathfinder", "fallback"])
def test_a_vendor_library_in_a_wheel_is_found(finder, tmp_path):
    """Only cuda-pathfinder looks in a conda environment, so finding it there shows that it was asked."""
    folder = tmp_path / ("conda/lib" if finder == "pathfinder" else "cuquantum/lib")
    folder.mkdir(parents=True)
    for name in ("libcustatevec.so.1", "libcublas.so.13", "libcublasLt.so.13"):
        shutil.copy(SIM / "vendors" / name, folder)
    hide = "import sys; sys.modules['cuda.pathfinder'] = None\n" if finder == "fallback" else ""
    code = f"{hide}import cukeep; cukeep.Handle('custatevec'); print(open('/proc/self/maps').read())"
    settings = {"LD_LIBRARY_PATH": SIM, "PYTHONPATH": f"{SITE}:{tmp_path}", "CONDA_PREFIX": tmp_path / "conda"}
    result = on_wheel(sys.executable, "-c", code, **settings)
    assert (result.returncode, result.stderr) == (0, "") and f"{folder}/libcustatevec.so.1" in result.stdout


def test_a_missing_or_named_vendor_library():
    code = (
        "import cukeep, support\n"
        "with support.raises(cukeep.UnavailableError, 'install custatevec'): cukeep.Handle('custatevec')\n"
        f"cukeep.library_set_path('custatevec', {str(SIM / 'vendors/libcustatevec.so.1')!r})\n"
        "handle, workspace = cukeep.Handle.lease('custatevec'), cukeep.Buffer(256)\n"
        "handle.set_workspace(workspace); handle.set_allocator(cukeep.Allocator()); handle.set_stream(None)\n"
        "assert support.cuda.cusim_handle_workspace(support.c_void_p(handle.native), None) == workspace.data\n"
    )
    settings = {"LD_LIBRARY_PATH": f"{SIM}:{WORK / 'support'}", "PYTHONPATH": f"{SITE}:{TESTS}"}
    assert_clean(on_wheel(sys.executable, "-S", "-c", code, **settings))


def test_the_doctor_runs_the_gpu_check():
    result = on_wheel(sys.executable, "-m", "cukeep", "doctor", "06", CUKEEP_CUDNN_PATH="/missing/libcudnn.so")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    for row in (
        "CUDA devices +2",
        f"cublas +created a handle from {SIM}",
        "cudnn +no handle: .*/missing",
        "06.*passed",
    ):
        assert re.search(row, result.stdout), result.stdout


def test_the_doctor_says_why_there_is_no_device():
    result = on_wheel(sys.executable, "-m", "cukeep", "doctor", CUSIM_INIT_RESULT=34)
    assert (result.returncode, result.stderr) == (2, "")
    assert re.search("CUDA devices +none: .*stub", result.stdout) and "not run: there is no device" in result.stdout
