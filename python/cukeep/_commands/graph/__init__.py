"""Draws a snapshot: what is alive, and what holds it. Like objects are folded into one node.

The snapshot is JSON, as from json.dump(cukeep.snapshot(), file). The exit status is 0, or 2 if it cannot be drawn.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("snapshot", metavar="SNAPSHOT", help="a JSON file, or - for standard input")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a .svg, .png, .pdf or .dot file (default: DOT on standard output)"
    )


def run(arguments: argparse.Namespace) -> int:
    from cukeep._commands import console
    from cukeep._commands.graph.command import graph

    return console.guarded("graph", lambda: graph(arguments.snapshot, arguments.output))
