"""What PyTorch says about its memory. No job here calls cuBLAS, whose workspace would count."""

from __future__ import annotations

import importlib
import pickle
import re
from pathlib import Path
from typing import Any

import torch

from gpu_kit.torch_jobs import tools
from gpu_kit.torch_jobs.tools import MIB


def job_allocated() -> torch.Tensor:
    tools.expect_equal(torch.cuda.memory_allocated(), 0)
    small, large, empty = tools.block(1000), tools.block(4 * MIB), tools.block(0)
    tools.expect_equal(torch.cuda.memory_allocated(), 1024 + 4 * MIB)
    tools.expect_between(torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), 256 * MIB)
    del large, empty
    tools.expect_equal(torch.cuda.memory_allocated(), 1024)
    return small


def check_peaks(figures: Any) -> torch.Tensor:
    """torch.cuda and torch.accelerator have the same functions for these."""
    kept = tools.block(MIB)
    tools.block(64 * MIB)
    tools.expect_equal((figures.memory_allocated(), figures.max_memory_allocated()), (MIB, 65 * MIB))
    most_reserved = figures.max_memory_reserved()
    tools.expect_between(65 * MIB, most_reserved, 256 * MIB)
    figures.empty_cache()
    tools.expect_equal(figures.max_memory_reserved(), most_reserved)
    tools.expect_between(MIB, figures.memory_reserved(), most_reserved - 32 * MIB)

    figures.reset_peak_memory_stats()
    tools.expect_equal(figures.max_memory_allocated(), MIB)
    tools.expect_equal(figures.max_memory_reserved(), figures.memory_reserved())
    tools.block(2 * MIB)
    tools.expect_equal(figures.memory_stats()["allocated_bytes.all.peak"], 3 * MIB)
    return kept


def job_peaks() -> torch.Tensor:
    return check_peaks(torch.cuda)


def job_accelerator() -> torch.Tensor:
    kept = check_peaks(torch.accelerator)
    free, total = torch.accelerator.get_memory_info()
    tools.expect_between(0, free, total - kept.nbytes)
    return kept


def job_stats() -> torch.Tensor:
    def expect_stats(expected: dict[str, int]) -> None:
        stats = torch.cuda.memory_stats()
        tools.expect_equal({name: stats[name] for name in expected}, expected)

    small, large = tools.block(1000), tools.block(4 * MIB)
    tools.block(2 * MIB)
    expect_stats({"allocation.all.current": 2, "allocation.all.peak": 3, "allocation.all.freed": 1})
    expect_stats({"allocated_bytes.small_pool.current": 1024, "allocated_bytes.large_pool.current": 4 * MIB})
    expect_stats({"requested_bytes.all.current": small.nbytes + large.nbytes, "active.all.current": 2})
    expect_stats({"active_bytes.all.current": 1024 + 4 * MIB, "allocated_bytes.all.freed": 2 * MIB})
    expect_stats({"segment.all.current": len(torch.cuda.memory_snapshot()), "num_alloc_retries": 0, "num_ooms": 0})
    assert torch.cuda.memory_stats()["num_device_alloc"] > 0
    torch.cuda.reset_accumulated_memory_stats()
    expect_stats({"allocation.all.allocated": 0, "allocation.all.freed": 0, "allocation.all.current": 2})
    return large


def job_summary() -> torch.Tensor:
    kept = tools.block(64 * MIB)
    tools.block(32 * MIB)
    row = re.search(r"^\| Allocated memory +\|(.*)\|$", torch.cuda.memory_summary(), re.MULTILINE)
    assert row
    # Now, at most, allocated in all and freed in all.
    tools.expect_equal(re.findall(r"\d+ \w+", row[1]), [f"{size << 10} KiB" for size in (64, 96, 96, 32)])
    return kept


def job_snapshot() -> torch.Tensor:
    def is_from_here(record: dict[str, Any]) -> bool:
        return "job_snapshot" in [frame["name"] for frame in record["frames"]]

    torch.cuda.memory._record_memory_history(stacks="python")
    kept, small = tools.block(4 * MIB), tools.block(1000)
    dropped = tools.block(2 * MIB).data_ptr()
    torch.cuda.memory._dump_snapshot("snapshot.pickle")
    torch.cuda.memory._record_memory_history(None)
    snapshot = pickle.loads(Path("snapshot.pickle").read_bytes())

    segments = snapshot["segments"]
    tools.expect_equal(sum(segment["total_size"] for segment in segments), torch.cuda.memory_reserved())
    tools.expect_equal(sum(segment["allocated_size"] for segment in segments), torch.cuda.memory_allocated())
    for segment in segments:
        tools.expect_equal(sum(block["size"] for block in segment["blocks"]), segment["total_size"])
    live = [block for segment in segments for block in segment["blocks"] if block["state"] == "active_allocated"]
    expected = {tensor.data_ptr(): tensor.nbytes for tensor in (kept, small)}
    tools.expect_equal({block["address"]: block["requested_size"] for block in live}, expected)
    assert all(map(is_from_here, live))

    history = [entry for entry in snapshot["device_traces"][0] if entry["action"].startswith(("alloc", "free"))]
    steps = [(action, dropped, 2 * MIB) for action in ("alloc", "free_requested", "free_completed")]
    expected_history = [*(("alloc", *each) for each in expected.items()), *steps]
    tools.expect_equal([(entry["action"], entry["addr"], entry["size"]) for entry in history], expected_history)
    assert all(map(is_from_here, history))

    viewer = importlib.import_module("torch.cuda._memory_viz")
    assert "total_allocated: 4.0MiB" in viewer.segsum(snapshot) and "2.0MiB" in viewer.trace(snapshot)
    return kept


def job_profiler() -> torch.Tensor:
    tools.block(1)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True, acc_events=True) as profile:
        kept = tools.block(4 * MIB)
        tools.block(2 * MIB)
    changes = {average.key: average.self_device_memory_usage for average in profile.key_averages()}
    tools.expect_equal((changes["aten::empty"], changes["[memory]"]), (6 * MIB, -2 * MIB))
    return kept
