"""Training as it is usually done."""

from __future__ import annotations

import torch

from gpu_kit.torch_jobs import tools
from gpu_kit.torch_jobs.tools import MIB

kept_until_exit: list[object] = []


def job_amp() -> torch.Tensor:
    def train_scaled(model: torch.nn.Module, inputs: torch.Tensor) -> None:
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=1), torch.amp.GradScaler(init_scale=256)
        for _ in range(tools.STEPS):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                outputs = model(inputs)
            tools.expect_equal(outputs.dtype, torch.float16)
            scaler.scale(tools.loss_of(outputs)).backward()
            scaler.step(optimizer)
            scaler.update()

    return tools.expect_trains_as_on_host(tools.network(), tools.samples(), train_scaled, tolerance=1e-2)


def job_record_stream() -> torch.Tensor:
    """A stream that is behind reads batches which the program has dropped, while it makes the next ones."""
    batches = [tools.pattern(2 * MIB, seed).pin_memory() for seed in range(8)]
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(consumer):
        results = [tools.block(2 * MIB) for _ in batches]
    tools.keep_busy(consumer, 1)
    for result, batch in zip(results, batches):
        with torch.cuda.stream(producer):
            staged = batch.cuda(non_blocking=True)
        consumer.wait_stream(producer)
        with torch.cuda.stream(consumer):
            result.copy_(staged)
        staged.record_stream(consumer)
        del staged
    consumer.synchronize()
    for result, batch in zip(results, batches):
        tools.expect_copied(result, batch)
    tools.expect_equal(torch.cuda.memory_allocated(), 16 * MIB)
    return results[0]


def job_side_stream() -> torch.Tensor:
    def train_aside(model: torch.nn.Module, inputs: torch.Tensor) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        inputs.record_stream(side)
        with torch.cuda.stream(side):
            tools.train(model, inputs)
        torch.cuda.current_stream().wait_stream(side)

    return tools.expect_trains_as_on_host(tools.network(), tools.samples(), train_aside)


def job_two_devices() -> torch.Tensor:
    tools.skip_unless(torch.cuda.device_count() >= 2, "two devices")
    values = tools.pattern(MIB)
    moved = values.cuda(0).cuda(1)
    tools.expect_copied(moved, values)
    tools.expect_equal([torch.cuda.memory_allocated(device) for device in (0, 1)], [0, MIB])

    model, reference, inputs = tools.network(), tools.network(), tools.samples()
    model[:2].cuda(0)
    model[2:].cuda(1)
    model[2].register_forward_pre_hook(lambda _, arguments: arguments[0].cuda(1))
    tools.train(model, inputs.cuda(0))
    tools.train(reference, inputs)
    tools.expect_computed(model(inputs.cuda(0)), reference(inputs))
    return moved


def job_pinned_loader() -> torch.Tensor:
    """The workers are forked from a process that has tensors on the device, once for each epoch."""
    tools.silence_advice()  # on the number of workers
    rows = tools.pattern(MIB).view(64, -1)
    gathered = tools.block(MIB).view(rows.shape)
    loader = torch.utils.data.DataLoader(rows, batch_size=8, num_workers=2, pin_memory=True, timeout=60)
    for _ in range(2):
        gathered.copy_(torch.zeros_like(rows))
        for part, batch in zip(gathered.split(8), list(loader)):
            assert batch.is_pinned()
            part.copy_(batch.cuda(non_blocking=True))
        tools.expect_copied(gathered, rows)
    return gathered


def job_cudnn_benchmark() -> torch.Tensor:
    """cuDNN's search asks the allocator how much workspace there can be, and empties its cache."""
    assert torch.backends.cudnn.is_available()
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(8, 16, 3), torch.nn.Tanh(), torch.nn.Conv2d(16, 8, 3), torch.nn.Tanh()]
    # Convolutions have the precision of TensorFloat-32.
    return tools.expect_trains_as_on_host(torch.nn.Sequential(*layers), torch.randn(8, 8, 32, 32), tolerance=2e-2)


def job_exit_with_live_tensors() -> torch.Tensor:
    model, side = tools.network().cuda(), torch.cuda.Stream()
    tools.train(model, tools.samples().cuda())
    pinned = tools.pattern(MIB).pin_memory()
    with torch.cuda.stream(side):
        on_side = pinned.cuda(non_blocking=True)
    recorded, dropped = tools.block(MIB), tools.block(MIB)
    tools.keep_busy(side, 0.5)
    recorded.record_stream(side)
    dropped.record_stream(side)
    kept_until_exit.extend([model, pinned, on_side, recorded, side.record_event(), kept_until_exit])
    return on_side
