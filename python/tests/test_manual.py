"""The manual quotes only examples that run here, and what they print; and its links and names lead somewhere."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
import sys
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from pythontest import BUILD, CC, ROOT, SIM, SITE, on_wheel, run

# One worker runs them all, so that each example is built and run once.
pytestmark = pytest.mark.xdist_group("manual")

EXAMPLES = ROOT / "examples"
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
# These need no row in the README's table.
GUIDES = ["CHANGELOG.md", "CONTRIBUTING.md", "benches/README.md", "c-tests/README.md"]
CXX = shlex.split(os.environ.get("CXX", "c++"))

CODE = {"c": ".c", "cpp": ".cpp", "cython": ".pyx", "python": ".py"}
# Examples that scripts/test runs through cargo, and those of scripts/deep/languages.
RUN_ELSEWHERE = {
    "rust": "rust/examples/cudarc.rs",
    "go": "examples/go/main.go",
    "java": "examples/java/Main.java",
    "js": "examples/node/main.js",
}
OUTPUT = {"console", "text"}
# Commands, which are quoted from nothing.
UNCHECKED = {"cmake", "sh"}


@dataclass(frozen=True)
class Example:
    """A run of a file under examples/, on the simulated driver. It must exit with 0."""

    file: str
    # For a module of migrating/: the mistake, and the class to which mistakes.py does it.
    mistake: str = ""
    # Python's arguments, to run ahead of the program's name.
    through: str = ""
    diagnostics: str = ""
    # A pattern for all of stderr.
    complaint: str = ""

    def __str__(self):
        return " ".join(filter(None, [self.through, self.file, self.mistake]))


def violation(kind):
    return rf"cusim: violation: {kind}: .*\n"


RUNS = [
    Example("c/allocators.c"),
    Example("c/diagnostics.c", diagnostics="leaks,strict", complaint=r"(cukeep: .*\n(  .*\n)+){2}"),
    Example("c/main.c"),
    Example("cpp/adopt.cpp"),
    Example("cpp/decode_loop.cpp"),
    Example("cpp/main.cpp"),
    Example("cpp/policies.cpp"),
    Example("python/blas.py"),
    Example("python/diagnostics.py"),
    Example("python/memory.py"),
    Example("python/quickstart.py"),
    Example("migrating/before.cpp", complaint=violation("teardown")),
    Example("migrating/before.cpp", through="-m cukeep run --"),
    Example("migrating/before.cpp", through="-m cukeep doctor --covers"),
    Example("migrating/after.cpp"),
    Example("migrating/after.py", "copy AdoptingBackend"),
    Example("migrating/after.py", "fork AdoptingBackend"),
    Example("migrating/after.py", "reset AdoptingBackend"),
    Example("migrating/after.py", "loop AdoptingBackend"),
]
for side in ("before", "after"):
    RUNS += [Example(f"migrating/{side}.py", f"loop {kind}") for kind in ("Backend", "Workspace")]
    RUNS.append(Example(f"migrating/{side}_stream.pyx", "loop Stream"))
for before, mistake, kind in [
    ("before.py", "copy Backend", "dead-handle"),
    ("before.py", "fork Backend", "fork"),
    ("before.py", "reset Backend", "dead-handle"),
    ("before.py", "cycle Workspace", "dead-handle"),
    ("before_stream.pyx", "fork Stream", "fork"),
    ("before_stream.pyx", "reset Stream", "dead-handle"),
]:
    RUNS.append(Example(f"migrating/{before}", mistake, complaint=violation(kind)))
    RUNS.append(Example(f"migrating/{before.replace('before', 'after')}", mistake))


@functools.cache
def build(source: Path, folder: Path) -> list:
    """Builds a file into the folder if it needs that, and returns the command that runs it."""
    if source.suffix == ".py":
        return [sys.executable, source]
    cuda = re.search("^CUKEEP_CUDA_INCLUDE_DIR:.*?=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}", "-isystem", cuda]
    flags.append(f"-Wl,--as-needed,-rpath-link,{SIM}")
    libraries = [BUILD / "lib/libcukeep.so.1", SIM / "vendors/libcublas.so.13", SIM / "libcuda.so.1"]
    if source.suffix == ".pyx":
        code = folder / f"{source.stem}.c"
        run(sys.executable, "-m", "cython", "-Werror", source, "-o", code, PYTHONPATH=SITE)
        headers = ["-isystem", sysconfig.get_path("include")]
        run(*CC, *flags, *headers, "-shared", "-fPIC", code, *libraries, "-o", code.with_suffix(".so"))
        return []
    compiler = [*CC, "-std=c99"] if source.suffix == ".c" else [*CXX, "-std=c++17", "-pthread"]
    run(*compiler, *flags, "-pedantic", source, *libraries, f"-Wl,-rpath,{BUILD / 'lib'}", "-o", folder / source.stem)
    return [f"./{source.stem}"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@functools.cache
def result_of(example: Example, folder: Path):
    source = EXAMPLES / example.file
    command = build(source, folder)
    if example.mistake:
        mistake, kind = example.mistake.split()
        command = [sys.executable, "-B", source.with_name("mistakes.py"), mistake, source.stem, kind]
    if example.through:
        command = [sys.executable, *example.through.split(), *command]
    return on_wheel(*command, cwd=folder, PYTHONPATH=f"{SITE}:{folder}", CUKEEP_DIAGNOSTICS=example.diagnostics)


def steady(output: str) -> str:
    """Without what differs between runs: ids and addresses, times, and the numbers of threads."""
    output = re.sub(r"0x[1-9a-f][0-9a-f]{2,}", "0x", output)
    return re.sub(r"^\d+,\d\d:\d\d:\d\d\.\d{6},", "thread,time,", output, flags=re.MULTILINE)


@pytest.fixture(scope="module")
def outputs(folder):
    """What the examples print and log. The manual shows their paths without the checkout's or the build's folder."""
    texts = []
    for example in RUNS:
        result = result_of(example, folder)
        prompt = f"$ python {example.through} ./{Path(example.file).stem}\n" if example.through else ""
        texts += [prompt + result.stdout, result.stderr]
    texts += [log.read_text() for log in folder.glob("*.csv")]
    return [steady(text.replace(f"{ROOT}/", "").replace(f"{folder}/", "/app/")) for text in texts]


FENCED = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


def is_excerpt(block: str, text: str) -> bool:
    lines, length = text.splitlines(keepends=True), block.count("\n")
    return any(textwrap.dedent("".join(lines[start : start + length])) == block for start in range(len(lines)))


def unfounded(page: str, outputs: list[str]) -> list[str]:
    """The page's blocks that are not whole, consecutive lines of an example or of its output."""
    found = []
    for _, language, block in FENCED.findall(page):
        block = textwrap.dedent(block)
        if language in CODE:
            sources = [(EXAMPLES / each.file).read_text() for each in RUNS if each.file.endswith(CODE[language])]
            is_founded = any(is_excerpt(block, source) for source in sources)
        elif language in RUN_ELSEWHERE:
            is_founded = is_excerpt(block, (ROOT / RUN_ELSEWHERE[language]).read_text())
        elif language in OUTPUT:
            is_founded = any(is_excerpt(steady(block), output) for output in outputs)
        else:
            is_founded = language in UNCHECKED
        if not is_founded:
            found.append(f"```{language}\n{block}```")
    return found


@pytest.mark.parametrize("example", RUNS, ids=str)
def test_an_example_runs(example, folder):
    result = result_of(example, folder)
    assert result.returncode == 0 and re.fullmatch(example.complaint, result.stderr), result.stderr


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_quoted_from_an_example_or_its_output(page, outputs):
    blocks = unfounded((ROOT / page).read_text(), outputs)
    print(*filter(None, outputs), sep="\n")  # pytest shows it on a failure, for mending the page
    assert not blocks, "\n".join(["no example has or prints", *blocks])


@pytest.mark.parametrize(
    ("language", "block", "is_founded"),
    [
        ("python", "stream.fill(buffer, 42)\nstream.synchronize()", True),
        ("python", "stream.fill(buffer, 43)\nstream.synchronize()", False),
        ("python", "import cukeep\nstream.synchronize()", False),
        ("python", "stream.fill(buffer", False),
        ("c", "stream.synchronize()", False),
        ("rust", "stream.synchronize()", False),
        ("py", "stream.synchronize()", False),
        ("", "stream.synchronize()", False),
        ("text", "the view still reads 42", True),
        ("text", "the view still reads 43", False),
        ("text", "the view still", False),
    ],
)
def test_the_check_of_blocks_can_fail(language, block, is_founded, outputs):
    assert (not unfounded(f"```{language}\n{block}\n```\n", outputs)) == is_founded


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ("fork", "if os.fork() == 0:\n    del stream\n    os._exit(0)\nos.wait()"),
        ("dead-handle", "ctypes.CDLL('libcuda.so.1').cuDevicePrimaryCtxReset_v2(0)\ndel stream"),
    ],
    ids=["fork", "reset"],
)
def test_what_the_readme_says_of_cuda_core(kind, mistake):
    start = "import ctypes, os, cuda.core\ndevice = cuda.core.Device(0)\ndevice.set_current()\n"
    result = on_wheel(sys.executable, "-c", f"{start}stream = device.create_stream()\n{mistake}")
    assert result.returncode == 0 and f"{kind}: cuStreamDestroy" in result.stderr and "CUDAWarning" in result.stderr


def test_the_snapshots_format_names_each_field(folder):
    result_of(Example("python/diagnostics.py"), folder)
    snapshot = json.loads((folder / "snapshot.json").read_text())
    section = (ROOT / "docs/diagnostics.md").read_text().partition("### The snapshot format")[2]
    assert [field for field in [*snapshot, *snapshot["objects"][0]] if f"`{field}`" not in section] == []


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + GUIDES)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(ROOT / page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_readme_lists_each_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page for page in PAGES[1:] if f"({page})" not in table] == []


@pytest.mark.parametrize("page", PAGES + GUIDES)
def test_each_name_exists(page):
    text = prose(ROOT / page)
    declared = set(re.findall(r"\w+", (ROOT / "include/cukeep.h").read_text()))
    # The C++ headers.
    others = {"cukeep_pmr", "cukeep_rmm"}
    assert set(re.findall(r"`(cukeep_[a-z_]*[a-z])\b", text)) - declared - others == set()
    modules = {path.stem for path in (SITE / "cukeep").iterdir()}
    exported = set(re.findall(r'"(\w+)",', (SITE / "cukeep/__init__.py").read_text()))
    assert set(re.findall(r"`cukeep\.(\w+)", text)) - exported - modules - {"h", "hpp", "pc", "dll"} == set()
