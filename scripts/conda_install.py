"""`conda_install.py PREFIX PACKAGE...` installs from conda-forge, on a machine that has neither conda nor mamba."""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, *packages: str) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
# A thread of rattler's may still take the GIL, which aborts an interpreter that is ending.
os._exit(0)
