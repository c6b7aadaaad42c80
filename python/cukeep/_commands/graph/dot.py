"""Writes groups in Graphviz's language. Text from the snapshot goes through `escaped`, and nowhere else."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from cukeep._commands.console import counted, in_units, visible
from cukeep._commands.graph.fold import levels
from cukeep._commands.graph.group import Group, Status

HOLDING = "#c2410c"
# Each has its words and its border too, so that colour is not the only sign.
LOOKS = {
    Status.IN_USE: 'fillcolor="#dbeafe", color="#1d4ed8", penwidth=2',
    Status.KEPT: 'fillcolor="#ffffff", color="#9ca3af"',
    Status.DESTROYED: f'fillcolor="#ffedd5", color="{HOLDING}", style="filled,rounded,dashed", penwidth=1.5',
    Status.QUEUED: 'fillcolor="#fef9c3", color="#854d0e", style="filled,rounded,dotted", penwidth=1.5',
    Status.ABANDONED: 'fillcolor="#d4d4d8", color="#3f3f46", style="filled,diagonals"',
}
LONGEST_TEXT = 42
MOST_ABREAST = 5
FOLDERS = re.compile(r"^\.{0,2}/.*/")


def escaped(text: str) -> str:
    # Graphviz replaces \N, \G and the like even inside an HTML label.
    return html.escape(text).replace("\\", "\\\\")


def short(text: str) -> str:
    return visible(text, LONGEST_TEXT)


def small(text: str) -> str:
    return f'<font point-size="10">{escaped(text)}</font>'


def write(groups: Sequence[Group], note: str) -> str:
    title = "<br/>".join(caption(groups, note))
    # Nodes are wider than high, so many of one level take less room in a column.
    widest = max(Counter(levels(groups)).values(), default=0)
    lines = [
        f"rankdir={'LR' if widest > MOST_ABREAST else 'TB'}",
        f'graph [label=<{title}>, labelloc=t, fontname="Helvetica", fontsize=12, pad=0.2]',
        'node [shape=box, style="filled,rounded", fontname="Helvetica", fontsize=12, margin="0.18,0.1"]',
        'edge [color="#9ca3af", arrowsize=0.8]',
    ]
    for index, group in enumerate(groups):
        rows = "".join(f"<tr><td>{line}</td></tr>" for line in describe(group))
        table = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
        lines.append(f"n{index} [label=<{table}>, {LOOKS[group.traits.status]}]")
    for index, group in enumerate(groups):
        for parent in sorted(group.parents):
            if index in groups[parent].holders:
                lines.append(f'n{index} -> n{parent} [color="{HOLDING}", penwidth=2]')
            elif not is_implied(groups, index, parent):
                lines.append(f"n{index} -> n{parent}")
    return "digraph snapshot {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def is_implied(groups: Sequence[Group], child: int, parent: int) -> bool:
    """Nearly everything has a runtime, whose arrow says nothing if another parent has it too."""
    others = (other for other in groups[child].parents if other != child and child not in groups[other].parents)
    return groups[parent].traits.kind == "runtime" and any(
        other != parent and parent in groups[other].parents for other in others
    )


def caption(groups: Sequence[Group], note: str) -> Iterator[str]:
    total = counted(sum(group.count for group in groups), "object")
    in_buffers = sum(group.bytes or 0 for group in groups if group.traits.kind == "buffer")
    yield f"<b>{total}, with {in_units(in_buffers)} in buffers</b>"
    if any(group.parents for group in groups):
        yield small("An arrow leads to what an object keeps alive.")
    if any(group.holders for group in groups):
        yield small("A thick one is why a destroyed object is still there.")
    if note:
        yield small(note)
    yield " "


def describe(group: Group) -> Iterator[str]:
    kind, sort, status, waits_for, device = group.traits
    name = short(kind) if group.count == 1 else counted(group.count, short(kind))
    yield f"<b>{escaped(f'{name} ({short(sort)})' if sort else name)}</b>"
    labels = [label for label in group.labels if label]
    if labels and len(group.labels) == 1:
        yield escaped(f"“{short(labels[0])}”")
    elif labels:
        yield escaped(f"{counted(len(labels), 'label')}, such as “{short(labels[0])}”")
    facts = []
    if group.bytes is not None:
        facts.append(in_units(group.bytes) + (" reserved" if kind == "allocator" else ""))
    if device is not None:
        facts.append("on the host" if device == -1 else f"on device {short(str(device))}")
    if facts:
        yield escaped(" ".join(facts))
    origins = [origin for origin in group.origins if origin]
    if origins and len(group.origins) == 1:
        yield small(f"from {short(FOLDERS.sub('', origins[0]))}")
    elif origins:
        yield small(f"from {counted(len(origins), 'known place')}")
    yield f"<i>{escaped(status.value + (f', behind a {short(waits_for)}' if waits_for else ''))}</i>"
