"""A PyTorch program that knows nothing of cukeep, and whose forked loader workers use what they inherited.

    python -m cukeep run -- python forked_workers.py [SCENARIO ...]

It prints a line for each scenario, and exits with 0 if all passed. It needs only PyTorch and a device.
"""

import gc
import sys

import torch
from torch.utils.data import DataLoader

DEVICES = range(min(torch.cuda.device_count(), 2))


def tensor(device):
    return torch.arange(1000).to(device)


def side_stream_tensor(device):
    made = tensor(device)
    made.record_stream(torch.cuda.Stream(device))
    return made


def pinned_tensor(device):
    made = torch.arange(1000).pin_memory()
    made.to(device, non_blocking=True)
    return made


def event(device):
    return torch.cuda.current_stream(device).record_event()


def generic_event(device):
    made = torch.Event(torch.device("cuda", device))
    made.record(torch.accelerator.current_stream(device))
    return made


def in_workers(function):
    """What the function returns in each of two forked workers."""
    loader = DataLoader(range(2), None, num_workers=2, collate_fn=lambda _: function(), multiprocessing_context="fork")
    return list(loader)


def drop(make):
    """The workers' collector finds a cycle that was already garbage in the parent."""
    cycle = [make(device) for device in DEVICES]
    cycle.append(cycle)
    gc.collect()
    del cycle
    assert all(in_workers(gc.collect)), "a worker found nothing to collect"


def raises(action):
    try:
        action()
    except RuntimeError:
        return True
    return False


def real_work():
    values, done, stream = tensor(0), event(0), torch.cuda.current_stream(0)
    actions = {
        "new tensor": lambda: tensor(0),
        "allocation": lambda: values.new_empty(1 << 24),
        "kernel": lambda: values.add_(1),
        "copy": values.cpu,
        "event query": done.query,
        "event wait": done.synchronize,
        "stream wait": stream.synchronize,
    }
    accepted = in_workers(lambda: [name for name, action in actions.items() if not raises(action)])
    assert accepted == [[], []], f"no error from {accepted}"
    assert values.cpu().equal(torch.arange(1000)), "the parent's tensor has changed"


SCENARIOS = {
    make.__name__: lambda make=make: drop(make)
    for make in (tensor, side_stream_tensor, pinned_tensor, event, generic_event)
} | {"real_work": real_work}


def main():
    assert DEVICES, "PyTorch finds no CUDA device"
    gc.disable()
    for name in sys.argv[1:] or SCENARIOS:
        SCENARIOS[name]()
        gc.collect()
        torch.cuda.synchronize()
        print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
