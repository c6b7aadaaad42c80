"""python -m cukeep run, and doctor --covers, on programs that are linked to a fake CUDA runtime."""

import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest
from pythontest import CC, SITE, attempt, on_wheel, run

RUNTIME = "int cudaFree(void *pointer) { return 13; }"
CALLER = r"""#include <stdio.h>
    #include <stdlib.h>
    int cudaFree(void *);
    static void release(void) { printf("%d ", cudaFree(0)); }
    int main(void) { release(); return atexit(release); }"""
FETCHER = """#include <dlfcn.h>
    void *fetch(void *library) { return dlsym(library, "cuMemFree_v2"); }"""


def command(*words, **settings):
    return on_wheel(sys.executable, "-m", "cukeep", *words, **settings)


def build(output, source, *options):
    output.with_suffix(".c").write_text(source)
    kind = ["-shared", "-fPIC", f"-Wl,-soname,{output.name}"] if ".so" in output.name else []
    linking = ["-Wl,--no-as-needed", f"-Wl,-rpath,{output.parent}", *kind, *options, "-ldl"]
    run(*CC, output.with_suffix(".c"), *linking, "-o", output)
    return output


def runtime(folder, major=13):
    return build(folder / f"libcudart.so.{major}", RUNTIME, "-Wl,--default-symver")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    return build(folder / "program", CALLER, runtime(folder))


def test_run_protects_a_command_and_its_children(program):
    assert attempt(program).stdout == "13 13 "
    result = command("run", "--", "sh", "-c", '"$0"; exit 7', program)
    assert (result.returncode, result.stdout, result.stderr) == (7, "13 0 ", "")


def test_run_keeps_the_arguments_and_what_was_preloaded():
    result = command("run", "--", "sh", "-c", 'echo "$LD_PRELOAD" "$@"', "sh", "--", "-h", LD_PRELOAD="libm.so.6")
    assert result.stdout.endswith("libcukeep_shim.so:libm.so.6 -- -h\n")


def test_run_does_not_pass_on_pythons_ignored_signals():
    assert command("run", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_run_from_a_path_with_a_space(program, tmp_path):
    shutil.copytree(SITE, tmp_path / "with space")
    result = command("run", "--", program, PYTHONPATH=tmp_path / "with space")
    assert (result.stdout, result.stderr) == ("13 0 ", "")


def test_a_python_under_run_has_one_libcukeep():
    script = (
        "import cukeep; print(len({line.split()[4] for line in open('/proc/self/maps') if 'libcukeep.so' in line}))"
    )
    assert command("run", "--", sys.executable, "-c", script).stdout == "1\n"


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [([], 2, "give a command"), (["--", "/no/such"], 127, "/no/such: No such file"), (["--", "/"], 126, "denied")],
)
def test_run_explains_a_failure(words, status, text):
    result = command("run", *words)
    assert result.returncode == status and text in result.stderr


def check_verdict(target, status, verdict, *texts, **settings):
    result = command("doctor", "--covers", target, **settings)
    assert (result.returncode, result.stderr) == (status, ""), result
    assert result.stdout.startswith(f"{target}: {verdict}")
    for text in texts:
        assert text in result.stdout


def test_a_dynamic_caller_is_covered(program):
    check_verdict(program, 0, "covered", f"yes  {program} calls cudaFree")


def test_a_setuid_program_is_not_covered(program, tmp_path):
    shutil.copy(program, tmp_path)
    (tmp_path / program.name).chmod(0o4700)
    check_verdict(tmp_path / program.name, 1, "not covered", "is setuid")


def test_a_program_without_cuda(tmp_path):
    check_verdict(build(tmp_path / "program", "int main(void) { return 0; }"), 0, "no CUDA calls found")


def test_an_unknown_major_is_not_covered(tmp_path):
    program = build(tmp_path / "program", CALLER, runtime(tmp_path, 11))
    check_verdict(program, 1, "not covered", "calls libcudart.so.11, a version")
    assert command("run", "--", program).stdout == "13 13 "


def test_nvidias_static_runtime_is_covered_once_it_is_relinked_as_the_doctor_says(tmp_path):
    archives = [path for entry in sys.path for path in Path(entry).glob("nvidia/*/lib/libcudart_static.a")]
    if not archives:
        pytest.skip("this Python has no nvidia-cuda-runtime wheel")
    options = [archives[0], "-lstdc++", "-pthread", "-lrt", "-s"]
    program = build(tmp_path / "program", CALLER, *options)
    check_verdict(program, 1, "not covered", "linked statically", "cukeep::shim_static", "config --shim-static-libs")
    flags = shlex.split(command("config", "--shim-static-libs").stdout)
    program = build(tmp_path / "relinked", CALLER, *flags, *options)
    check_verdict(program, 0, "covered", f"yes  {program} was linked with the shim")
    alive, exiting = attempt(program, CUDA_VISIBLE_DEVICES="").stdout.split()
    assert alive != "0" and exiting == "0"


def test_a_dependency_that_fetches_by_address(tmp_path):
    fetcher = build(tmp_path / "libfetcher.so", FETCHER)
    program = build(tmp_path / "program", CALLER, runtime(tmp_path), fetcher)
    check_verdict(program, 1, "partly covered", f"no   {fetcher} names cuMemFree_v2")
    fetcher.unlink()
    check_verdict(program, 0, "covered", "libfetcher.so was not found")


@pytest.mark.parametrize("name", ["package", "package.native"])
def test_a_module_is_examined_without_being_imported(name, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("raise SystemExit(9)")
    build(tmp_path / "package/native.so", CALLER, runtime(tmp_path))
    check_verdict(name, 0, "covered", "native.so calls cudaFree", PYTHONPATH=f"{tmp_path}:{SITE}")


def test_what_cannot_be_read(program, tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n")
    (tmp_path / "short").write_bytes(program.read_bytes()[:2000])
    check_verdict(tmp_path / "script", 2, "not examined", "not a 64-bit ELF file")
    check_verdict(tmp_path / "short", 2, "not examined", "cut short")
    check_verdict(tmp_path / "absent", 2, "not examined", "neither a file nor a module")
    check_verdict("json.decoder", 2, "not examined", "not an extension module")
