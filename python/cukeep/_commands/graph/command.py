"""Reads, folds and draws."""

from __future__ import annotations

import gc
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from cukeep._commands import console
from cukeep._commands.console import Refusal
from cukeep._commands.graph import dot, fold, snapshot

FORMATS = ("svg", "png", "pdf", "dot")
# What `dot -TFORMAT` does, with the Graphviz that pygraphviz carries.
BUNDLED_DOT = """import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1][2:], prog="dot"))"""


def graph(path: str, output: str | None) -> int:
    # With a million objects, the collector's passes would take most of the time and free nothing.
    gc.disable()
    with console.open_input(path) as source:
        file_format = "dot" if output is None else console.output_format(output, FORMATS, source)
        graphviz = None if file_format == "dot" else find_graphviz()
        text = dot.write(*fold.readable(snapshot.read(console.input_name(path), source)))
    if output is None:
        console.write(text)
    else:
        Path(output).write_bytes(draw(graphviz, text, file_format) if graphviz else text.encode())
    return 0


def find_graphviz() -> list[str]:
    if program := shutil.which("dot"):
        return [program]
    if importlib.util.find_spec("pygraphviz"):
        return [sys.executable, "-c", BUNDLED_DOT]
    raise Refusal(
        "a picture needs Graphviz, and there is no dot on PATH; install Graphviz, or from Python 3.10 "
        "pip install 'cukeep[plot]'. A .dot file needs neither"
    )


def draw(graphviz: list[str], text: str, file_format: str) -> bytes:
    result = subprocess.run([*graphviz, f"-T{file_format}"], input=text.encode(), capture_output=True, check=False)
    if result.returncode or not result.stdout:
        complaint = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"Graphviz could not draw the {file_format}: {complaint or f'it ended with {result.returncode}'}")
    return result.stdout
