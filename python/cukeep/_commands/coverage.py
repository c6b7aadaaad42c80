"""For doctor: whether the shim can cover a program, a library or a Python module.

A target's libraries are examined too, as ldd finds them, but not those that it opens with dlopen. A static runtime and
entry points that are fetched by address are recognized by strings in the file, which can mislead either way.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import re
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from cukeep._commands.elf import Elf, Symbol
from cukeep._paths import LIBRARY, SHIM
from cukeep._vendors import STEMS

HELP = (
    "only say whether the shim covers each file, folder or module: status 0 if so, 1 if not, 2 if one is unreadable; "
    "this runs ldd, so name only what you would run"
)
# The version under which the shim serves callers that name none.
ANY_VERSION = "ANY_VERSION"
# Every copy of the CUDA runtime has both: a private name of the driver's, and the text of one of its own errors.
RUNTIME_MARKS = ("cuGetExportTable", "driver shutting down")
# The wrappers of cukeep::shim_static import this, also in a stripped file.
WRAPPERS_MARK = Symbol("cukeep_shim_enter", None)
RELINK = "relink it with cukeep::shim_static or $(python -m cukeep config --shim-static-libs)"
VENDOR_STEMS = ("cuda", "cudart", "cufftw", "nvJitLink", "nvrtc", *STEMS.values())
VENDOR_LIBRARY = re.compile(rf"lib({'|'.join(VENDOR_STEMS)})(_\w+)?(-\w+)?\.so")
FETCHERS = ("cuGetProcAddress", "cudaGetDriverEntryPoint")
STATUSES = {"covered": 0, "no CUDA calls found": 0, "partly covered": 1, "not covered": 1}
UNREADABLE = 2


def module_paths(name: str) -> list[Path]:
    """A module's file or a package's folders. Nothing is imported."""
    first, *others = name.split(".")
    spec = importlib.util.find_spec(first) if first.isidentifier() else None
    for part in others:
        spec = spec and importlib.machinery.PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if not spec:
        raise ValueError(f"{name} is neither a file nor a module of this Python")
    if spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    if not spec.has_location or not is_library(Path(spec.origin or "")):
        raise ValueError(f"{name} is not an extension module; name the package that calls CUDA for it")
    return [Path(spec.origin or "")]


def is_library(path: Path) -> bool:
    if not re.search(r"\.so(\.\d+)*$", path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def files_of(target: str) -> list[Path]:
    paths = [Path(target)] if Path(target).exists() else module_paths(target)
    return [
        file for path in paths for file in (filter(is_library, sorted(path.rglob("*"))) if path.is_dir() else [path])
    ]


def dependencies(files: list[Path]) -> tuple[list[Path], set[str]]:
    """The libraries that the loader finds for these files, and the names of those that it does not."""
    listing = subprocess.run(["ldd", "--", *files], capture_output=True, text=True, check=False).stdout
    found = re.findall(r"^\t(?:.+? => )?(/.+) \(0x\w+\)$", listing, re.MULTILINE)
    return [Path(path) for path in found], set(re.findall(r"^\t(.+) => not found$", listing, re.MULTILINE))


def findings(path: Path, elf: Elf, exports: set[Symbol]) -> Iterator[tuple[bool, str]]:
    """What the file does with the shim's calls, each with whether the shim reaches it."""
    names = {symbol.name for symbol in exports}
    calls = {symbol for symbol in elf.imports if symbol.name in names}
    missed = {symbol for symbol in calls if Symbol(symbol.name, symbol.version or ANY_VERSION) not in exports}
    is_relinked = WRAPPERS_MARK in elf.imports
    if path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID) and calls and not is_relinked:
        yield False, "is setuid or setgid, so the loader will not preload the shim; link cukeep::shim instead"
        return
    if covered := sorted(symbol.name for symbol in calls - missed):
        yield True, f"calls {', '.join(covered)}"
    for version in sorted({symbol.version or "" for symbol in missed}):
        yield False, f"calls {version}, a version that this shim does not know"
    # A vendor's library makes its own inner calls, behind the ones that the shim stops.
    if VENDOR_LIBRARY.match(path.name):
        return
    has_runtime = all(map(elf.contains, RUNTIME_MARKS))
    if is_relinked:
        yield True, "was linked with the shim around its calls of the CUDA runtime"
    if has_runtime and not is_relinked:
        yield False, f"has the CUDA runtime linked statically; {RELINK}"
    elif not has_runtime and (fetched := fetched_name(elf, names - {symbol.name for symbol in calls})):
        yield False, f"names {fetched}, so it probably fetches entry points by address"


def fetched_name(elf: Elf, not_imported: set[str]) -> str | None:
    can_look_up = any(symbol.name in ("dlsym", "dlvsym") for symbol in elf.imports)
    mentioned = (
        {match.decode() for match in re.findall(rb"\0(cu[a-zA-Z]\w+)(?=\0)", elf.data)} if can_look_up else set()
    )
    imported = {symbol.name for symbol in elf.imports}
    fetchers = sorted(name for name in mentioned | imported if name.startswith(FETCHERS))
    return next(iter(fetchers + sorted(mentioned & not_imported)), None)


def describe(target: str, exports: set[Symbol]) -> int:
    files = files_of(target)
    elves = {path.resolve(): Elf(path) for path in files}
    libraries, missing = dependencies(list(elves))
    elves.update({path: Elf(path) for path in dict.fromkeys(map(Path.resolve, libraries)) if path not in elves})
    rows = [
        (path, *finding)
        for path, elf in elves.items()
        if path.name not in (SHIM.name, LIBRARY.name)
        for finding in findings(path, elf, exports)
    ]
    reached = {is_reached for _, is_reached, _ in rows}
    if len(reached) == 1:
        verdict = "covered" if True in reached else "not covered"
    else:
        verdict = "partly covered" if reached else "no CUDA calls found"
    print(f"{target}: {verdict}")
    for path, is_reached, text in rows:
        print(f"  {'yes' if is_reached else 'no ':3}  {path} {text}")
    for name in sorted(missing):
        print(f"  ?    {name} was not found, and so not examined")
    return STATUSES[verdict]


def report(targets: list[str]) -> int:
    """Prints a verdict on each, and returns the exit status."""
    exports = {symbol for symbol in Elf(SHIM).exports if symbol.version not in (None, symbol.name)}
    status = 0
    for target in targets:
        try:
            status = max(status, describe(target, exports))
        except (OSError, ValueError) as error:
            print(f"{target}: not examined: {error}")
            status = UNREADABLE
    return status
