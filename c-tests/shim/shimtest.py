"""What the shim's tests share: its table, and ways to build and run small programs."""

import re
from dataclasses import dataclass
from pathlib import Path

from nvidiatest import BUILD, ROOT, attempt
from packagetest import CC, run

HERE = Path(__file__).resolve().parent
SHIM = BUILD / "lib/libcukeep_shim.so"
PLAIN = BUILD / "shim-tests/shim_plain"
LINKED = BUILD / "shim-tests/shim_linked"
STATIC = BUILD / "shim-tests/shim_static"
RELINKED = BUILD / "shim-tests/shim_relinked"
RELINK = [
    f"-L{SHIM.parent}",
    f"-Wl,-rpath,{SHIM.parent}",
    *("-Xlinker", f"@{SHIM.with_name('cukeep_shim_static.rsp')}"),
    "-lcukeep_shim_static",
    "-lcukeep_shim",
]


@dataclass(frozen=True)
class Section:
    name: str
    forked_error: int
    exiting_error: int
    versions: tuple[str, ...]


@dataclass(frozen=True)
class Call:
    section: Section
    role: str
    name: str
    types: tuple[str, ...]


def read_table():
    for line in (ROOT / "shim/calls.txt").read_text().splitlines():
        if line.startswith(("core ", "library ")):
            _, name, forked, exiting, *versions = line.split()
            section = Section(name, int(forked), int(exiting), tuple(versions))
        elif row := re.fullmatch(r"(\w+) +(\w+)\((.*)\)", line):
            yield Call(section, row[1], row[2], tuple(filter(None, row[3].split(", "))))


CALLS = list(read_table())


def compile_c(output, source, *options):
    """Builds a program, or a library whose soname is its file's name. `source` is text or a path."""
    text = source.read_text() if isinstance(source, Path) else source
    kind = ["-shared", "-fPIC", f"-Wl,-soname,{output.name}"] if ".so" in output.name else []
    run(*CC, "-xc", "-", "-xnone", "-Wl,--no-as-needed", *kind, *options, "-o", output, input=text)
    return output


def archive(output, source):
    """Builds a static library with one member, as NVIDIA's runtime is."""
    member = compile_c(output.with_suffix(".o"), source, "-c", "-fPIC", "-fvisibility=hidden")
    run("ar", "rc", output, member)
    return output


def preloaded(*command, **options):
    return attempt(*command, **({"LD_PRELOAD": str(SHIM)} | options))


def output_of(result):
    """What a process printed that had to succeed and keep stderr empty."""
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout
