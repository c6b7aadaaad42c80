"""The shim and its table against NVIDIA's own binaries and headers. Every GPU is hidden from them."""

import re

import pytest
import test_real_libraries as real
from nvidiatest import cuda_include, false_claims
from packagetest import run
from shimtest import CALLS, RELINK, attempt, compile_c, output_of, preloaded

wheels = real.wheels
NVIDIAS = [call for call in CALLS if call.section.name != "torch"]
HEADERS = ["cuda_runtime_api.h", "cublasXt.h", "cusolverRf.h", "cusolverSp.h", "cufftXt.h"]
HEADERS += [header for header, _ in real.HEADERS.values()]


def with_large_wheels(test):
    for mark in real.pytestmark:
        test = mark(test)
    return test


def cudart():
    return cuda_include().parent / "lib/libcudart.so.13"


def calls_of(*sections):
    return [call for call in CALLS if call.section.name in sections]


def disagreements(calls, headers, folders):
    """The calls whose types are not the headers'. A _ptsz function has the type of the plain one."""
    spelled = {"void *": "Opaque *", "void **": "Opaque **"}
    claims = {
        call.name: f"agrees<int({', '.join(spelled.get(type, type) for type in call.types)}), "
        f"decltype({call.name.removesuffix('_ptsz')})>"
        for call in calls
    }
    claims["a wrong row"] = "agrees<int(int), decltype(cuMemFree)>"
    # The guard keeps out cuda_runtime.h, whose C++ overloads would leave a name without one type.
    prelude = "#define __CUDA_RUNTIME_H__\n" + "".join(f"#include <{name}>\n" for name in ["cuda.h", *headers])
    return false_claims(prelude, claims, folders)


def check_exports(calls, libraries):
    """Each call is in the libraries, under a version that the table has."""
    exports = dict(re.findall(r" T (\w+)@@(\S+)", run("nm", "--dynamic", "--defined-only", *libraries)))
    assert calls
    assert [call.name for call in calls if exports.get(call.name) not in call.section.versions] == []


def results(folder, library, *expressions):
    """Their values in main and then in an exit handler: without the shim, and with it."""
    calls = "".join(f'printf("%d ", {expression});' for expression in expressions)
    declarations = "".join(f"int {name}();" for name in set(re.findall(r"(\w+)\(", " ".join(expressions))))
    source = f"""#include <stdio.h>
        #include <stdlib.h>
        {declarations}
        static void *handle;
        static void call(void) {{ {calls} puts(""); }}
        int main() {{ call(); atexit(call); }}"""
    options = ["-std=c11", library, f"-Wl,-rpath,{library.parent}", "-lstdc++", "-pthread", "-ldl", "-lrt"]
    program = compile_c(folder / "program", source, *options)
    runs = [(attempt, program), (preloaded, program)]
    if library.suffix == ".a":
        runs[1] = attempt, compile_c(folder / "relinked", source, *options, *RELINK)
    outputs = [output_of(start(file, CUDA_VISIBLE_DEVICES="")) for start, file in runs]
    return [[list(map(int, line.split())) for line in output.splitlines()] for output in outputs]


def test_the_drivers_rows_agree_with_its_header():
    assert disagreements(calls_of("driver"), [], [cuda_include()]) == {"a wrong row"}


def test_libcudart_exports_its_rows():
    check_exports(calls_of("cudart"), [cudart()])


@pytest.mark.parametrize("name", ["libcudart.so.13", "libcudart_static.a"])
def test_libcudart_is_intercepted_and_forwarded(tmp_path, name):
    calls = ["cudaFree(handle)", "cudaSetDevice(0)", "cudaMalloc(&handle, (size_t)1)"]
    (alive, exiting), (shim_alive, shim_exiting) = results(tmp_path, cudart().with_name(name), *calls)
    assert all(alive) and all(exiting)
    assert shim_alive == alive
    assert shim_exiting == [0, 0, 4]


@with_large_wheels
def test_cublas_is_intercepted_and_forwarded(tmp_path, wheels):
    library = wheels / "nvidia/cu13/lib/libcublas.so.13"
    calls = ["cublasDestroy_v2((void *)0)", "cublasCreate_v2(&handle)"]
    (alive, exiting), (shim_alive, shim_exiting) = results(tmp_path, library, *calls)
    assert all(alive) and all(exiting)
    assert shim_alive == alive
    assert shim_exiting == [0, 1]


@with_large_wheels
def test_every_row_agrees_with_the_headers(wheels):
    assert disagreements(NVIDIAS, HEADERS, [cuda_include(), *real.folders_named("include", wheels)]) == {"a wrong row"}


@with_large_wheels
@pytest.mark.parametrize("name", sorted({call.section.name for call in NVIDIAS} - {"driver", "cudart"}))
def test_each_library_exports_its_rows(name, wheels):
    libraries = [path for folder in real.folders_named("lib", wheels) for path in folder.glob(f"lib{name}.so.*")]
    check_exports(calls_of(name), libraries)
