"""What the loader and the linker see of the built library."""

import re

from packagetest import BUILD, CC, ROOT, run

LIBRARY = BUILD / "lib/libcukeep.so.1"


def dynamic_entries(tag):
    return re.findall(rf"\({tag}\) +(.*)", run("readelf", "--dynamic", "--wide", LIBRARY))


def test_exports_are_exactly_the_functions_of_the_header():
    exported = {line.split()[-1] for line in run("nm", "--dynamic", "--defined-only", LIBRARY).splitlines()}
    header = run(*CC, "-E", "-P", ROOT / "include/cukeep.h")
    declared = set(re.findall(r"\b(cukeep_\w+)\(", header))
    assert "cukeep_destroy" in declared
    assert exported == declared


def test_soname():
    assert dynamic_entries("SONAME") == ["Library soname: [libcukeep.so.1]"]


def test_cannot_be_unloaded():
    assert "NODELETE" in " ".join(dynamic_entries("FLAGS_1"))


def test_needs_only_the_c_runtime():
    needed = {re.search(r"\[(.*?)\.so", entry)[1] for entry in dynamic_entries("NEEDED")}
    others = needed - {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}
    assert all(name.startswith("ld-") for name in others), others
    assert dynamic_entries("RUNPATH") == dynamic_entries("RPATH") == []
