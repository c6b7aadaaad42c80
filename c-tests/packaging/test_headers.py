"""The headers compile cleanly, and the C++ one refuses what would lose or mistake an id."""

import re

import pytest
from packagetest import BUILD, CC, CXX, ROOT, attempt, run

# -I and not -isystem, which CMake uses for imported targets and which hides warnings.
FLAGS = [
    "-Wall",
    "-Wextra",
    "-pedantic",
    "-Wconversion",
    "-Wshadow",
    "-Werror",
    "-fsyntax-only",
    "-I",
    ROOT / "include",
]


def compile_text(standard, text):
    compiler = [*CXX, "-xc++", "-Wold-style-cast"] if "++" in standard else [*CC, "-xc", "-Wstrict-prototypes"]
    return attempt(*compiler, f"-std={standard}", *FLAGS, "-", input=text)


@pytest.mark.parametrize("standard", ["c99", "c17", "c++11", "c++20"])
def test_c_header_is_clean_alone_and_twice(standard):
    result = compile_text(standard, "#include <cukeep.h>\n" * 2 + "int main(void) { return cukeep_flush(); }\n")
    assert (result.returncode, result.stderr) == (0, "")


def test_the_first_program_in_the_header_runs(tmp_path):
    program = "".join(re.findall(r"^ \*     (.*\n)", (ROOT / "include/cukeep.h").read_text(), re.MULTILINE))
    assert compile_text("c99", program).stderr == ""
    library = [f"-L{BUILD / 'lib'}", "-lcukeep", f"-Wl,-rpath,{BUILD / 'lib'}"]
    run(*CC, "-I", ROOT / "include", "-xc", "-", *library, "-o", tmp_path / "first", input=program)
    assert run(tmp_path / "first") == "CUKEEP_ERROR_STALE\n"


@pytest.mark.parametrize("standard", ["c++17", "c++20"])
@pytest.mark.parametrize("example", ["main.cpp", "adopt.cpp"])
def test_cpp_header_is_clean_in_use(standard, example):
    result = compile_text(standard, "#include <cukeep.hpp>\n" + (ROOT / "examples/cpp" / example).read_text())
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("auto copy = stream;", "deleted"),
        ("cukeep_event_synchronize(stream);", "conver"),
        ("cukeep_destroy(stream);", "conver"),
        ("cukeep::make<cukeep_hold_create>();", "nodiscard"),
        ("(void)cukeep::get<cukeep_hold_create>();", "make is for functions that output an id"),
        ("(void)cukeep::make<cukeep_stream_native>(stream);", "make is for functions that output an id"),
        ("cukeep::adopt(&stream, [](auto) {});", "nodiscard"),
        ("(void)cukeep::adopt(&stream, [](int *) {});", "no matching function"),
        ("if (cukeep::try_enter{}) {}", "deleted"),
    ],
    ids=[
        *["copy", "wrong kind", "as an integer", "dropped at once", "get of an id", "make of no id"],
        *["adopted and lost", "destructor of another type", "entered and left at once"],
    ],
)
def test_cpp_header_refuses(mistake, complaint):
    result = compile_text(
        "c++17", f"#include <cukeep.hpp>\nvoid f(cukeep::stream &stream) {{ (void)stream; {mistake} }}"
    )
    assert result.returncode != 0
    assert complaint in result.stderr
