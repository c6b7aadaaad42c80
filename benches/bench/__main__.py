"""Measures cukeep beside its peers, and prints each result with its quartiles, its goal and whether that is met."""

import argparse
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

from . import report
from .measure import Workers
from .rows import Build, sections


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="a name, its beginning or a glob; all rows by default")
    parser.add_argument("--rounds", type=int, default=11, help="how often each side is timed (%(default)s)")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    options = parser.parse_intermixed_args()

    build = Build(options.folder)
    everything = sections(build, build.find_gpu())
    for pattern in options.rows:
        if not any(fnmatch(row.name, f"{pattern}*") for rows in everything.values() for row in rows):
            parser.error(f"no row matches {pattern}; --list names them")

    with closing(Workers()) as workers:
        for heading, rows in everything.items():
            chosen = [row for row in rows if any(fnmatch(row.name, f"{pattern}*") for pattern in options.rows or [""])]
            if chosen:
                print(heading)
            for row in chosen:
                if options.list:
                    print(f"  {row.name:26}{row.work}")
                else:
                    print(report.line(workers.measure(row, options.rounds)), flush=True)


main()
