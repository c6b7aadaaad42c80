"""CUDA graphs, and the private pools that they allocate from."""

from __future__ import annotations

import copy
import importlib

import torch

from gpu_kit import protocol
from gpu_kit.torch_jobs import tools
from gpu_kit.torch_jobs.tools import MIB


def job_capture_with_allocations() -> torch.Tensor:
    graph, source = torch.cuda.CUDAGraph(), tools.block(4 * MIB)
    with torch.cuda.graph(graph):
        result = source.clone().clone()
    # A graph also has a seed and an offset for random numbers.
    tools.expect_between(8 * MIB, torch.cuda.memory_allocated(), 8 * MIB + 1024)
    for seed in range(3):
        # If the graph's temporary were handed out again, a replay would overwrite one of these.
        torch.cuda.empty_cache()
        values, other_values = tools.pattern(4 * MIB, seed), tools.pattern(4 * MIB, 9)
        others = [other_values.cuda() for _ in range(4)]
        source.copy_(values)
        graph.replay()
        tools.expect_copied(result, values)
        for other in others:
            tools.expect_copied(other, other_values)
    del graph, result, source, others, other
    torch.cuda.empty_cache()
    tools.expect_equal(torch.cuda.memory_reserved(), 0)
    return tools.block(MIB)


def job_captured_training() -> torch.Tensor:
    def train_by_replay(model: torch.nn.Module, inputs: torch.Tensor) -> None:
        optimizer, graph, side = torch.optim.SGD(model.parameters(), lr=1), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            tools.loss_of(model(inputs)).backward()
        torch.cuda.current_stream().wait_stream(side)
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            tools.loss_of(model(inputs)).backward()
            optimizer.step()
        for _ in range(tools.STEPS):
            graph.replay()
        torch.cuda.synchronize()

    return tools.expect_trains_as_on_host(tools.network(), tools.samples(), train_by_replay)


def job_graphed_callables() -> torch.Tensor:
    def train_graphed(model: torch.nn.Module, inputs: torch.Tensor) -> None:
        tools.train(torch.cuda.make_graphed_callables(model, (inputs.clone(),)), inputs)

    tools.silence_advice()  # on the stream that PyTorch itself chose for the gradients
    return tools.expect_trains_as_on_host(tools.network(), tools.samples(), train_graphed)


def job_mem_pool() -> torch.Tensor:
    def is_in_pool(tensor: torch.Tensor) -> bool:
        return any(0 <= tensor.data_ptr() - each["address"] < each["total_size"] for each in pool.snapshot())

    pool, values = torch.cuda.MemPool(), tools.pattern(4 * MIB)
    with torch.cuda.use_mem_pool(pool):
        inside = values.cuda()
    outside = inside.clone()
    tools.expect_equal((is_in_pool(inside), is_in_pool(outside), pool.use_count()), (True, False, 1))
    tools.expect_equal(torch.cuda.memory_allocated(), 8 * MIB)
    tools.expect_copied(outside, values)
    address = inside.data_ptr()
    del inside
    with torch.cuda.use_mem_pool(pool):
        tools.expect_equal(tools.block(4 * MIB).data_ptr(), address)
    return outside


def job_reduce_overhead() -> torch.Tensor:
    protocol.require("triton")
    tools.silence_advice()  # on TensorFloat-32
    reference = tools.network()
    if tools.is_simulated():
        # Only cuBLAS is left, since the simulated driver cannot load Triton's kernels.
        reference = torch.nn.Sequential(*(torch.nn.Linear(tools.WIDTH, tools.WIDTH, bias=False) for _ in range(2)))
    model = copy.deepcopy(reference).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    # The first call warms up, the second records and the others replay.
    with torch.no_grad():
        for seed in range(4):
            inputs = tools.samples(seed)
            tools.expect_computed(compiled(inputs.cuda()), reference(inputs))
    trees = importlib.import_module("torch._inductor.cudagraph_trees")
    assert trees.get_manager(0, create_if_none_exists=False).roots, "no graph was recorded"
    return next(model.parameters())
