"""python -m cukeep COMMAND"""

import argparse
import sys

from cukeep._commands import config, doctor, graph, replay, run

# Each module has a docstring, whose first line is its summary, add_arguments(parser) and run(arguments).
COMMANDS = {"config": config, "doctor": doctor, "graph": graph, "replay": replay, "run": run}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m cukeep")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        text = module.__doc__ or ""
        module.add_arguments(commands.add_parser(name, help=text.partition("\n")[0], description=text))
    arguments = parser.parse_args()
    return int(COMMANDS[arguments.command].run(arguments))


if __name__ == "__main__":
    sys.exit(main())
