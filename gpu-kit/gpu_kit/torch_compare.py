"""A child that compares PyTorch's allocator and cukeep's hook. Each mode has a process, and they take turns."""

from __future__ import annotations

import functools
import importlib
import multiprocessing
import random
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from gpu_kit import protocol, torch_modes
from gpu_kit.torch_modes import EXPANDABLE, HOOKED, STOCK
from gpu_kit.workloads import MIB

MODES = (STOCK, EXPANDABLE, *HOOKED)
ROUNDS, PAIRS = 200, 200
# Runs a function in the process of each mode in turn, and returns the results by mode.
InEachMode = Callable[[Callable[[], float]], dict[str, float]]


@functools.cache
def side_stream() -> object:
    return importlib.import_module("torch").cuda.Stream()


def time_of_a_pair(is_on_side: bool) -> float:
    """Nanoseconds for torch.empty and the tensor's end."""
    torch = importlib.import_module("torch")
    empty, device = torch.empty, torch.device("cuda", 0)
    with torch.cuda.stream(side_stream() if is_on_side else None):
        start = time.perf_counter_ns()
        for _ in range(PAIRS):
            empty(1024, device=device)
        return (time.perf_counter_ns() - start) / PAIRS


def reserved_for_training() -> float:
    """The most bytes reserved while four layers of a transformer train on 8 sequences of 64 to 512 tokens."""
    torch = importlib.import_module("torch")
    nn, words, width, chance = torch.nn, 4096, 512, random.Random(1)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with torch.device("cuda"):
        layers = [nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True) for _ in range(4)]
        model = nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(24):
        tokens = torch.zeros(8, chance.randint(64, 512), dtype=torch.long).cuda()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
    most = float(torch.cuda.max_memory_reserved())
    torch.cuda.empty_cache()  # for the next mode
    return most


def ratios(figures: dict[str, float]) -> str:
    return "times that: " + ", ".join(f"{mode} {figures[mode] / figures[STOCK]:.2f}" for mode in MODES[1:])


def compare_times(in_each_mode: InEachMode, is_on_side: bool) -> str:
    """The quickest round counts, since whatever else the machine does can only add to one."""
    rounds = [in_each_mode(functools.partial(time_of_a_pair, is_on_side)) for _ in range(ROUNDS)]
    least = {mode: min(each[mode] for each in rounds) for mode in MODES}
    return f"stock {least[STOCK]:.0f} ns; {ratios(least)}"


def compare_reserved(in_each_mode: InEachMode) -> str:
    most = in_each_mode(reserved_for_training)
    over_expandable = most["virtual"] / most[EXPANDABLE]
    return f"stock {most[STOCK] / MIB:.0f} MiB; {ratios(most)}; virtual {over_expandable:.2f} times expandable"


ROWS: dict[str, Callable[[InEachMode], str]] = {
    "torch-empty-default-stream": functools.partial(compare_times, is_on_side=False),
    "torch-empty-side-stream": functools.partial(compare_times, is_on_side=True),
    "torch-varying-training": compare_reserved,
}


def serve(mode: str, connection: Connection) -> None:
    torch_modes.enter(mode)
    importlib.import_module("torch").empty(1, device="cuda")
    while True:
        connection.send(connection.recv()())


def start_modes() -> InEachMode:
    torch_modes.prepare_to_fork(["torch._dynamo"])
    connections = {}
    for mode in MODES:
        connections[mode], theirs = multiprocessing.Pipe()
        with theirs:
            multiprocessing.get_context("fork").Process(target=serve, args=(mode, theirs), daemon=True).start()

    def ask(mode: str, function: Callable[[], float]) -> float:
        try:
            connections[mode].send(function)
            return float(connections[mode].recv())
        except (EOFError, ConnectionError):
            protocol.end(protocol.FAILED, f"the process for {mode} has ended")

    return lambda function: {mode: ask(mode, function) for mode in MODES}


if __name__ == "__main__":
    in_each_mode = start_modes()
    for name in sys.argv[1:] or ROWS:
        protocol.report(ROWS[name](in_each_mode))
