"""Runs a command with the shim preloaded, so that its CUDA releases are safe at exit and in forked children.

The command takes this process's place, and its own children inherit the shim. The exit status is the command's, 127 if
it was not found, and 126 if it could not be started.
"""

import argparse
import os
import signal
import sys

from cukeep._paths import SHIM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="the command and its arguments")


def prepend(variable: str, entry: str) -> None:
    os.environ[variable] = ":".join(filter(None, [entry, os.environ.get(variable)]))


def fail(status: int, message: str) -> int:
    print(f"python -m cukeep run: {message}", file=sys.stderr)
    return status


def run(arguments: argparse.Namespace) -> int:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        return fail(2, "give a command after --")
    if ":" in str(SHIM):
        return fail(126, f"the loader cannot preload {SHIM}; install cukeep under a path without a colon")
    # LD_PRELOAD is split at spaces too, and LD_LIBRARY_PATH is not.
    if " " in str(SHIM):
        prepend("LD_LIBRARY_PATH", str(SHIM.parent))
    prepend("LD_PRELOAD", SHIM.name if " " in str(SHIM) else str(SHIM))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        return fail(127 if isinstance(error, FileNotFoundError) else 126, f"{command[0]}: {error.strerror}")
