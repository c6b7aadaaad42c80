"""What the jobs share."""

from __future__ import annotations

import contextlib
import copy
import importlib
import logging
import warnings
from collections.abc import Callable, Iterator

import torch

from gpu_kit import protocol

MIB = 1 << 20
# No card is much faster, and the simulated driver is exactly this fast.
CYCLES_PER_SECOND = 2_000_000_000
WIDTH, STEPS = 64, 5


def is_simulated() -> bool:
    return str(torch.cuda.get_device_name(0)).startswith("Simulated")


def skip_unless(is_met: bool, need: str) -> None:
    if not is_met:
        protocol.end(protocol.SKIPPED, f"needs {need}")


def silence_advice() -> None:
    """Libraries give advice in logs and warnings. cukeep's warnings are of other classes."""
    logging.disable(logging.WARNING)
    for category in (UserWarning, FutureWarning, DeprecationWarning):
        warnings.simplefilter("ignore", category)


def expect_equal(actual: object, expected: object) -> None:
    assert actual == expected, f"{actual} is not {expected}"


def expect_between(least: float, actual: float, most: float) -> None:
    assert least <= actual <= most, f"{actual} is not between {least} and {most}"


def expect_copied(actual: torch.Tensor, expected: torch.Tensor) -> None:
    """For what only copies have touched. Those are real on the simulated driver too."""
    assert actual.cpu().equal(expected), "the contents have changed"


def expect_computed(actual: torch.Tensor, expected: torch.Tensor, tolerance: float = 1e-3) -> None:
    """For the results of kernels, which are only read on the simulated driver."""
    result = actual.detach().cpu().float()
    if not is_simulated():
        torch.testing.assert_close(result, expected.detach(), rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def expect_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        assert str(error).startswith("CUDA out of memory. Tried to allocate "), error
    else:
        raise AssertionError("there was no OutOfMemoryError")


def expect_from_cukeep(tensor: torch.Tensor) -> None:
    cukeep = importlib.import_module("cukeep")
    pool = cukeep.device_get_allocator(tensor.device.index)
    assert any(0 <= tensor.data_ptr() - chunk.pointer < chunk.size for chunk in pool.list_chunks()), "not in the pool"
    assert pool.get_pool_usage().in_use >= tensor.nbytes, "the pool does not count the tensor"
    expect_equal(cukeep.get_counters().failed, 0)


def block(size: int, device: int = 0) -> torch.Tensor:
    """So many bytes, and no kernel."""
    return torch.empty(size, dtype=torch.uint8, device=device)


def pattern(size: int, seed: int = 0) -> torch.Tensor:
    """So many bytes on the host, which differ from those of another seed."""
    return (torch.arange(size // 8) + (seed << 32)).view(torch.uint8)


def limit_memory(size: int) -> None:
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


def keep_busy(stream: torch.cuda.Stream, seconds: float) -> None:
    with torch.cuda.stream(stream):
        torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))


def network() -> torch.nn.Module:
    """The same one at each call, on the host. It is smooth, so that errors of rounding stay small."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Tanh(), torch.nn.Linear(4 * WIDTH, WIDTH), torch.nn.Tanh()]
    return torch.nn.Sequential(*layers)


def samples(seed: int = 0) -> torch.Tensor:
    return torch.randn(32, WIDTH, generator=torch.Generator().manual_seed(seed))


def loss_of(outputs: torch.Tensor) -> torch.Tensor:
    return (outputs.float() - 0.5).square().mean()


def train(model: torch.nn.Module, inputs: torch.Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss_of(model(inputs)).backward()
        optimizer.step()


def expect_trains_as_on_host(
    model: torch.nn.Module,
    inputs: torch.Tensor,
    train_on_device: Callable[[torch.nn.Module, torch.Tensor], None] = train,
    tolerance: float = 1e-3,
) -> torch.Tensor:
    """Moves the model to the device and trains it. Returns one of its weights."""
    reference = copy.deepcopy(model)
    train(reference, inputs)
    train_on_device(model.cuda(), inputs.cuda())
    expect_computed(model(inputs.cuda()), reference(inputs), tolerance)
    return next(model.parameters())
