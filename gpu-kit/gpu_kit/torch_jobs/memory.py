"""Where tensors lie, and when their memory is used again or given back."""

from __future__ import annotations

import multiprocessing.reduction
import subprocess
import sys

import torch

from gpu_kit.torch_jobs import tools
from gpu_kit.torch_jobs.tools import MIB

SIZES = (1, 3, 255, 256, 257, 511, 513, 1000, 70_000, MIB - 1, MIB + 256, 5 * MIB + 1, 30 * MIB + 7)
RECEIVER = "import pickle, sys, torch; pickle.load(sys.stdin.buffer).add_(1); torch.cuda.synchronize()"


def job_alignment() -> torch.Tensor:
    tensors = [tools.block(size) for size in SIZES * 2]
    # The next ones go into gaps.
    del tensors[::3]
    tensors += [tools.block(size) for size in reversed(SIZES)]
    tools.expect_equal({tensor.data_ptr() % 512 for tensor in tensors}, {0})
    return tensors[0]


def free_memory() -> int:
    """0 on a card, where it changes with other processes."""
    return int(torch.cuda.mem_get_info()[0]) if tools.is_simulated() else 0


def expect_all_given_back(free_before: int) -> None:
    assert torch.cuda.memory_reserved() > 0
    torch.cuda.empty_cache()
    tools.expect_equal((torch.cuda.memory_reserved(), torch.cuda.memory_snapshot()), (0, []))
    tools.expect_equal(free_memory(), free_before)


def job_empty_cache() -> torch.Tensor:
    free_before = free_memory()
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            tensors = [tools.block(size) for size in SIZES]
    del tensors
    expect_all_given_back(free_before)
    return tools.block(MIB)


def job_empty_cache_behind_a_stream() -> torch.Tensor:
    free_before, side, values = free_memory(), torch.cuda.Stream(), tools.pattern(4 * MIB)
    result, recorded = torch.zeros_like(values).pin_memory(), values.cuda()
    side.wait_stream(torch.cuda.current_stream())
    tools.keep_busy(side, 3)
    with torch.cuda.stream(side):
        result.copy_(recorded.clone(), non_blocking=True)
    recorded.record_stream(side)
    del recorded
    expect_all_given_back(free_before)
    side.synchronize()
    tools.expect_copied(result, values)
    return tools.block(MIB)


def job_temporaries_reuse_a_block() -> torch.Tensor:
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        source = tools.pattern(4 * MIB).cuda()
        source.clone()
        reserved = torch.cuda.memory_reserved()
        # The longer wait is for a host so slow that it missed the first.
        for seconds in (1, 20):
            tools.keep_busy(side, seconds)
            tools.expect_equal(len({source.clone().data_ptr() for _ in range(50)}), 1)
            if has_run_ahead := not side.query():
                break
    assert has_run_ahead, "an allocation waited for the stream"
    tools.expect_equal(torch.cuda.max_memory_reserved(), reserved)
    side.synchronize()
    return source


def job_block_stays_off_a_third_stream() -> torch.Tensor:
    """As in FSDP, a second stream reads a dropped tensor without record_stream. Only its own stream would wait."""
    own, reader, third = (torch.cuda.Stream() for _ in range(3))
    values, others = tools.pattern(32 * MIB), tools.pattern(32 * MIB, seed=1).pin_memory()
    result = tools.block(32 * MIB)
    with torch.cuda.stream(own):
        gathered = values.cuda()
    tools.keep_busy(reader, 1)
    with torch.cuda.stream(reader):
        result.copy_(gathered)
    del gathered
    own.synchronize()
    with torch.cuda.stream(third):
        newcomer = others.cuda(non_blocking=True)
    torch.cuda.synchronize()
    tools.expect_copied(result, values)
    return newcomer


def job_recorded_block_is_reused() -> torch.Tensor:
    side = torch.cuda.Stream()
    for _ in range(20):
        tools.block(64 * MIB).record_stream(side)
        side.synchronize()
    tools.expect_equal(torch.cuda.max_memory_reserved(), 64 * MIB)
    return tools.block(MIB)


def job_caching_switched_off() -> torch.Tensor:
    cached = tools.block(MIB)
    torch.cuda.memory.caching_allocator_enable(False)
    uncached = tools.block(MIB)
    del cached
    tools.expect_equal(torch.cuda.memory_allocated(), 0)
    torch.cuda.memory.caching_allocator_enable(True)
    del uncached
    return tools.block(MIB)


def job_sharing_from_a_mem_pool() -> torch.Tensor:
    """The hook refuses to share its own memory, and names this as the way out."""
    tools.skip_unless(not tools.is_simulated(), "a card, as the simulated driver shares no memory")
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        shared = torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    message = bytes(multiprocessing.reduction.ForkingPickler.dumps(shared))
    subprocess.run([sys.executable, "-c", RECEIVER], input=message, check=True)
    tools.expect_computed(shared, torch.ones(1000))
    ordinary = shared.clone()
    del shared
    torch.cuda.ipc_collect()
    return ordinary
