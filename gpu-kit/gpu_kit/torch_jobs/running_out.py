"""Running out of memory, and recovering. A card is never filled: the limit is a fraction of it."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from gpu_kit import protocol
from gpu_kit.torch_jobs import tools
from gpu_kit.torch_jobs.tools import MIB

LIMIT = 512 * MIB
# What each sample of a batch takes. cuBLAS's workspaces take as much as five of them on a large card.
SAMPLE = 16 * MIB
# Longer than any of cukeep's own limits on a wait.
SECONDS_BEHIND = 6


def job_impossible_size() -> torch.Tensor:
    values = tools.pattern(MIB)
    kept = values.cuda()
    with tools.expect_out_of_memory():
        tools.block(2 * torch.cuda.mem_get_info()[1])
    tools.expect_equal(torch.cuda.memory_stats()["num_ooms"], 1)
    tools.expect_equal(torch.cuda.memory_allocated(), MIB)
    tools.expect_copied(kept, values)
    return tools.expect_trains_as_on_host(tools.network(), tools.samples())


def job_memory_fraction() -> torch.Tensor:
    tools.limit_memory(LIMIT)
    allowed = torch.cuda.get_per_process_memory_fraction() * torch.cuda.mem_get_info()[1]
    tools.expect_between(LIMIT - MIB, allowed, LIMIT + MIB)
    first = tools.block(LIMIT // 2)
    with tools.expect_out_of_memory():
        tools.block(LIMIT * 3 // 4)
    # What is only cached makes room.
    del first
    second = tools.block(LIMIT * 3 // 4)
    tools.expect_between(second.nbytes, torch.cuda.max_memory_reserved(), LIMIT)
    torch.cuda.set_per_process_memory_fraction(1.0)
    return tools.block(LIMIT // 2)


def job_fraction_covers_a_mem_pool() -> torch.Tensor:
    tools.limit_memory(LIMIT)
    ordinary, pool = tools.block(LIMIT // 2), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        private = tools.block(LIMIT // 4)
        with tools.expect_out_of_memory():
            tools.block(LIMIT // 2)
    tools.expect_between(ordinary.nbytes + private.nbytes, torch.cuda.max_memory_reserved(), LIMIT)
    del private
    return ordinary


def job_accelerate_search() -> torch.Tensor:
    protocol.require("accelerate")
    tools.limit_memory(LIMIT)
    tried = []

    def train(batch_size: int) -> tuple[int, torch.Tensor]:
        tried.append(batch_size)
        weight = tools.expect_trains_as_on_host(tools.network(), tools.samples())
        return tools.block(batch_size * SAMPLE).nbytes, weight

    size, weight = importlib.import_module("accelerate").find_executable_batch_size(train, starting_batch_size=40)()
    assert len(tried) > 1
    tools.expect_between(LIMIT * 5 // 8, size, LIMIT)
    return weight


def job_lightning_search() -> torch.Tensor:
    protocol.require("pytorch_lightning")
    lightning = importlib.import_module("pytorch_lightning")
    tools.silence_advice()
    tools.limit_memory(LIMIT)

    class Model(lightning.LightningModule):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.batch_size, self.network = 1, tools.network()

        def training_step(self, batch: torch.Tensor) -> torch.Tensor:
            self.latest = tools.block(MIB)
            activations = tools.block(len(batch) * SAMPLE)
            loss = tools.loss_of(self.network(batch))
            del activations
            return loss

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def train_dataloader(self) -> Any:
            return torch.utils.data.DataLoader(tools.samples().repeat(8, 1), self.batch_size)

    # With an environment named, Lightning does not start MPI to look for a cluster.
    alone = importlib.import_module("pytorch_lightning.plugins.environments").LightningEnvironment()
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer, model = lightning.Trainer(accelerator="cuda", devices=1, max_steps=2, plugins=[alone], **quiet), Model()
    tuner = importlib.import_module("pytorch_lightning.tuner").Tuner(trainer)
    # It doubles the size, and 40 samples are too many.
    tools.expect_equal(tuner.scale_batch_size(model, init_val=5), 20)
    trainer.fit(model)
    return model.latest


def allocate_twice_behind_a_stream(size: int) -> torch.Tensor:
    """There is room for one block of this size, which a stream reads only seconds after it is dropped."""
    values, side = tools.pattern(MIB), torch.cuda.Stream()
    result, first = tools.block(MIB), tools.block(size)
    first[:MIB].copy_(values)
    tools.keep_busy(side, SECONDS_BEHIND)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result.copy_(first[:MIB])
    first.record_stream(side)
    del first
    second = tools.block(size)
    second[:MIB].copy_(tools.pattern(MIB, seed=1))
    side.synchronize()
    tools.expect_copied(result, values)
    return second


def job_device_behind() -> torch.Tensor:
    tools.limit_memory(LIMIT)
    tensor = allocate_twice_behind_a_stream(LIMIT * 3 // 4)
    tools.expect_between(tensor.nbytes, torch.cuda.max_memory_reserved(), LIMIT)
    return tensor


def job_full_device_behind() -> torch.Tensor:
    tools.skip_unless(tools.is_simulated(), "a simulated device, as it fills it")
    return allocate_twice_behind_a_stream(torch.cuda.mem_get_info()[1] * 3 // 4)
