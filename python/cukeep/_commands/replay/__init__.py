"""Runs an allocation log or a PyTorch memory snapshot through allocator descriptions, without a GPU or real memory.

For each it prints the peak footprint, the calls to the driver and the allocator's time. The exit status is 0, 1 if a
description ran out of memory, and 2 if the log or an argument is refused.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log", metavar="LOG", help="a CSV log of cukeep or RMM, a PyTorch snapshot, or - for standard input"
    )
    parser.add_argument(
        "-a",
        "--allocator",
        action="append",
        metavar="DESCRIPTION",
        help="such as 'pool(1GiB) | binning'; repeat it to compare several (default: pool)",
    )
    parser.add_argument("--memory", metavar="SIZE", help="the device's memory, such as 80GiB (default: no limit)")
    parser.add_argument("--device", type=int, metavar="N", help="which device of a snapshot (default: the busiest)")
    parser.add_argument("--plot", metavar="FILE", help="draw live and reserved bytes to a .svg, .png or .pdf file")


def run(arguments: argparse.Namespace) -> int:
    from cukeep._commands import console
    from cukeep._commands.replay.command import replay

    descriptions = arguments.allocator or ["pool"]
    options = arguments.memory, arguments.plot, arguments.device
    return console.guarded("replay", lambda: replay(arguments.log, descriptions, *options))
