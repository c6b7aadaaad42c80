"""Describes the ABI that include/cukeep.h declares, one fact a line. Run it to add new facts to abi.txt."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADER = Path(__file__).resolve().parents[2] / "include/cukeep.h"
LIST = Path(__file__).with_name("abi.txt")

PRELUDE = """
#include <cxxabi.h>
#include <iostream>
#include <typeinfo>
#define TYPE(...) abi::__cxa_demangle(typeid(__VA_ARGS__).name(), nullptr, nullptr, nullptr)
"""


def questions(header: str) -> Iterator[str]:
    """For each fact, what to send to std::cout. The compiler answers, so a renamed parameter is no change."""
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    for name in re.findall(r"^#define (CUKEEP_(?!VERSION)\w+) +\S", code, re.MULTILINE):
        yield f'"number {name} " << ({name})'
    for name in re.findall(r"^typedef (?!struct).*?\b(cukeep_\w+)", code, re.MULTILINE):
        yield f'"type {name}: " << TYPE({name})'
    for body, name in re.findall(r"typedef struct \w* ?\{(.*?)\} (\w+);", code, re.DOTALL):
        fields = [pointer or plain for pointer, plain in re.findall(r"\(\*(\w+)\)[^;]*;|(\w+)(?:\[\w+\])?;", body)]
        # Only a struct whose caller sets its size may grow.
        if f"sizeof({name})" not in header:
            yield f'"struct {name}: " << sizeof({name}) << " bytes"'
        for field in fields:
            yield f'"field {name}.{field} at " << offsetof({name}, {field}) << ": " << TYPE({name}().{field})'
    for name in re.findall(r"\b(cukeep_\w+)\(", code):
        yield f'"function {name}: " << TYPE({name})'


def describe(header: str) -> set[str]:
    statements = "".join(f'std::cout << {question} << "\\n";\n' for question in questions(header))
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "describe")
        compile_it = [*shlex.split(os.environ.get("CXX", "c++")), "-x", "c++", "-", "-o", str(program)]
        subprocess.run(compile_it, input=f"{header}{PRELUDE}int main() {{{statements}}}", text=True, check=True)
        return set(subprocess.check_output([program], text=True).splitlines())


def promised() -> set[str]:
    return set(LIST.read_text().splitlines())


def main() -> None:
    facts = describe(HEADER.read_text())
    if broken := promised() - facts:
        sys.exit("Programs built earlier rely on these, which were removed or changed:\n" + "\n".join(sorted(broken)))
    LIST.write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    main()
