"""`vendors.py TORCH_LIB FOLDER` writes into FOLDER a stand-in for each vendor library that PyTorch's libraries need.

They are links to one file. It has the functions of vendors.c, and all others that PyTorch imports, which return 0.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

VENDOR_LIBRARY = re.compile(r"NEEDED +(lib(?!cudart|cuda\.)(?:cu|nv|nccl)\S+)")
VENDOR_FUNCTION = re.compile(r"^((?:cu(?!da|[A-Z])|cuFile|nv|nccl)\w+|\w+(?=@NVSHMEM))(?:@(\S+))?$", re.MULTILINE)


def output(*command):
    return subprocess.check_output(command, text=True)


def write_stand_ins(torch_lib, folder):
    libraries = sorted(torch_lib.glob("*.so"))
    imports = dict(VENDOR_FUNCTION.findall(output("nm", "--dynamic", "--undefined-only", "-j", *libraries)))
    built = folder / "libvendors.so"
    with tempfile.TemporaryDirectory() as temporary:
        functions, versions = Path(temporary, "functions.c"), Path(temporary, "versions.map")
        functions.write_text("".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in imports))
        # The loader wants each version to exist, and then accepts a function that has none.
        versions.write_text("".join(f"{version} {{}};\n" for version in set(imports.values()) if version))
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"]
        sources = [Path(__file__).with_suffix(".c"), functions]
        output(*compiler, "-shared", "-fPIC", f"-Wl,--version-script={versions}", *sources, "-o", built)
    for name in set(VENDOR_LIBRARY.findall(output("objdump", "--private-headers", *libraries))):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(built.name)


if __name__ == "__main__":
    write_stand_ins(*map(Path, sys.argv[1:]))
