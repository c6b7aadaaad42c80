"""The shim sends each caller where the loader would have sent it."""

import pytest
from nvidiatest import CXX
from packagetest import run
from shimtest import BUILD, HERE, ROOT, SHIM, attempt, compile_c, output_of, preloaded

pytestmark = pytest.mark.xdist_group("shim-loader")

CUBLAS = "int cublasCreate_v2(void **handle) { *handle = 0; return 0; } int cublasDestroy_v2(void *h) { return N; }"
DECLARATIONS = "#include <stdio.h>\nint cublasDestroy_v2(void *);\n"

# A copy's number, its soname and the version of its symbols. A wheel renames a library that it carries.
COPIES = {
    12: ("libcublas.so.12", "libcublas.so.12"),
    13: ("libcublas.so.13", "libcublas.so.13"),
    14: ("libcublas.so.14", "libcublas.so.14"),
    23: ("libcublas-1a2b3c.so.13", "libcublas.so.13"),
    32: ("libplain.so.12", None),
    33: ("libplain.so.13", None),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The host, and for each copy N of the library a module mN.so that is linked to it."""
    folder = tmp_path_factory.mktemp("loader")
    compile_c(folder / "host", HERE / "host.c", "-ldl")
    for number, (soname, version) in COPIES.items():
        script = folder / f"{number}.map"
        script.write_text(f"{version or ''} {{ global: cublas*; }};")
        # One has only the older kind of hash table.
        style = "-Wl,--hash-style=" + ("sysv" if number == 32 else "gnu")
        library = compile_c(folder / soname, CUBLAS, f"-DN={number}", f"-Wl,--version-script={script}", style)
        compile_c(folder / f"m{number}.so", HERE / "module.c", "-O2" if number < 20 else "-O0", library)
    return folder


def host(folder, script, start=preloaded, **settings):
    return output_of(start(folder / "host", *script.split(), folders=[folder], **settings)).split()


def both(first, second, scope="local", function="destroy"):
    """Each module is called before and after the other is loaded."""
    calls = f"{function} m{first}.so {function} m{second}.so"
    return f"{scope} m{first}.so {function} m{first}.so local m{second}.so {calls}"


SCRIPTS = {
    "local": ("local m13.so destroy m13.so", "13"),
    "two majors, called by a jump": (both(12, 13), "12 12 13"),
    "two majors, one global": (both(13, 12, "global"), "13 13 12"),
    "a major that the table lacks": (both(13, 14), "13 13 14"),
    "a renamed copy of one major": (both(13, 23), "13 13 23"),
    "two majors without versions": (both(32, 33), "32 32 33"),
    "an earlier global one wins": (both(32, 33, "global"), "32 32 32"),
    "a later global one does not": ("local m33.so global m32.so destroy m33.so destroy m32.so", "33 32"),
    "closed and loaded again": ("local m13.so destroy m13.so close m13.so local m12.so " + both(13, 23), "13 13 13 23"),
    "one module in another's place": (
        "local libplain.so.12 local libplain.so.13 "
        "local m32.so create_and_destroy m32.so close m32.so local m33.so create_and_destroy m33.so",
        "32 33",
    ),
    "first called by a static's destructor in dlclose": (
        "local libplain.so.13 local m32.so destroy_at_exit m32.so close m32.so "
        "local m33.so destroy_at_exit m33.so close m33.so",
        "0 32 0 33",
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_reaches_what_the_loader_would(folder, name):
    script, expected = SCRIPTS[name]
    assert host(folder, script, attempt) == host(folder, script) == expected.split()


def test_first_called_by_a_destructor_function_in_dlclose(folder):
    script = "local libplain.so.13 local m32.so close m32.so local m33.so close m33.so"
    assert host(folder, script, AT_UNLOAD="1") == ["32", "33"]


@pytest.mark.parametrize("number", COPIES)
def test_a_local_module_is_covered_unless_its_major_is_unknown(folder, number):
    script = f"local m{number}.so destroy_at_exit m{number}.so"
    assert host(folder, script, attempt) == ["0", str(number)]
    assert host(folder, script) == ["0", "14" if number == 14 else "0"]


def test_a_module_can_link_the_shim_itself(folder):
    for number in (32, 33):
        options = [SHIM, folder / COPIES[number][0], f"-Wl,-rpath,{SHIM.parent}"]
        compile_c(folder / f"linked{number}.so", HERE / "module.c", *options)
    script = "local linked32.so local linked33.so destroy linked32.so destroy linked33.so destroy_at_exit linked33.so"
    assert host(folder, script, attempt) == ["32", "33", "0", "0"]


def test_a_constructor_can_call_before_cukeep_has_started(folder):
    """The loader starts the deepest libraries first."""
    outer = compile_c(folder / "outer.so", "", folder / "m13.so")
    source = '#include <stdio.h>\nint destroy(void) __attribute__((weak)); int main() { printf("%d", destroy()); }'
    program = compile_c(folder / "early", source, outer, f"-Wl,-rpath-link,{folder}")
    assert output_of(preloaded(program, folders=[folder], AT_LOAD="1")) == "13 13"


def test_a_program_that_is_not_relocatable_can_take_a_functions_address(folder):
    source = DECLARATIONS + 'int main() { int (*volatile f)(void *) = cublasDestroy_v2; printf("%d", f(0)); }'
    copies = [folder / COPIES[number][0] for number in (13, 23)]
    program = compile_c(folder / "fixed", source, "-fno-pie", "-no-pie", *copies)
    assert output_of(preloaded(program, folders=[folder])) == "13"


@pytest.mark.parametrize("is_ahead", [False, True])
def test_another_interposer_is_called_once(folder, is_ahead):
    source = """#define _GNU_SOURCE
        #include <dlfcn.h>
        int cublasDestroy_v2(void *handle) {
            int (*next)(void *) = dlvsym(RTLD_NEXT, "cublasDestroy_v2", "libcublas.so.13");
            return 100 + next(handle);
        }"""
    chain = [str(SHIM), str(compile_c(folder / "tracer.so", source, "-ldl"))]
    preload = ":".join(reversed(chain) if is_ahead else chain)
    assert host(folder, "global m13.so destroy m13.so", LD_PRELOAD=preload) == ["113"]


def test_is_inert_without_cuda(tmp_path):
    source = r"""#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int main() {
            printf("%d %d\n", !dlsym(RTLD_DEFAULT, "cuInit"), !dlsym(dlopen(NULL, RTLD_NOW), "cudaFree"));
            for (const char **path = (const char *[]){"/proc/self/status", "/proc/self/maps", 0}; *path; ++path) {
                FILE *file = fopen(*path, "r");
                for (int byte; (byte = getc(file)) != EOF;) putchar(byte);
            }
        }"""
    program = compile_c(tmp_path / "probe", source, "-ldl")
    output = output_of(preloaded(program, folders=[BUILD / "sim"]))
    assert output.startswith("1 1\n") and "Threads:\t1\n" in output
    assert SHIM.name in output and "/libcuda" not in output


def test_a_weak_reference_gets_an_error_until_the_library_is_loaded(folder):
    source = """#include <dlfcn.h>
        #include <stdio.h>
        int cublasDestroy_v2(void *) __attribute__((weak));
        int main() {
            printf("%d ", cublasDestroy_v2(0));
            void *library = dlopen("libcublas.so.13", RTLD_NOW);
            printf("%d ", cublasDestroy_v2(0));
            dlclose(library);
            printf("%d", cublasDestroy_v2(0));
        }"""
    assert output_of(preloaded(compile_c(folder / "weak", source, "-fPIC", "-ldl"), folders=[folder])) == "1 13 13"


def test_a_call_that_throws_leaves_the_gate(tmp_path):
    """PyTorch's function can throw. Exit would wait for a call that had not left."""
    (tmp_path / "c10.cpp").write_text("namespace c10::cuda { int MaybeSetDevice(signed char) { throw 7; } }")
    (tmp_path / "main.cpp").write_text("""#include <cukeep.h>
        namespace c10::cuda { int MaybeSetDevice(signed char); }
        int main() {
            try { return 1 + c10::cuda::MaybeSetDevice(0); } catch (int) {}
            return cukeep_runtime_leave({0}) == CUKEEP_OK;
        }""")
    run(*CXX, "-std=c++17", "-shared", "-fPIC", "c10.cpp", "-o", "libc10.so", cwd=tmp_path)
    run(
        *CXX, "-std=c++17", f"-I{ROOT}/include", "main.cpp", "libc10.so", SHIM.with_name("libcukeep.so.1"), cwd=tmp_path
    )
    assert output_of(preloaded(tmp_path / "a.out", folders=[tmp_path, SHIM.parent])) == ""


def test_shares_the_gate_of_a_program_that_uses_cukeep(folder):
    """A shutdown's own releases still get through, and nothing after it does."""
    source = f"""{DECLARATIONS}#include <cukeep.h>
        static void release(void *native) {{ printf("%d ", cublasDestroy_v2(native)); }}
        int main() {{
            cukeep_handle handle;
            cukeep_handle_adopt((cukeep_runtime){{0}}, &handle, release, 0, &handle);
            cukeep_runtime_shutdown((cukeep_runtime){{0}}, CUKEEP_SHUTDOWN_RELEASE);
            release(0);
        }}"""
    options = [f"-I{ROOT}/include", SHIM.with_name("libcukeep.so.1"), folder / "libcublas.so.13"]
    program = compile_c(folder / "aware", source, *options)
    assert output_of(preloaded(program, folders=[folder, SHIM.parent])) == "13 0 "
