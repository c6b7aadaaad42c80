"""Records the allocation logs in this folder from PyTorch, and what its own allocator needs for them.

    python benches/traces/record.py

It needs a CUDA build of PyTorch, transformers and torchvision. benches/README.md says how the stored logs were
made, which was without a GPU.
"""

import gzip
import itertools
import json
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torchvision
import transformers

HERE = Path(__file__).parent
# Whether it allocates, the block's number and the size that was asked for.
Row = tuple[bool, int, int]


def gpt2(layers: int) -> transformers.GPT2LMHeadModel:
    with torch.device("cuda"):
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers))


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.zeros(batch, length, dtype=torch.long, device="cuda")


def transformer_varying() -> Iterator[None]:
    """Trains six layers of GPT-2 with AdamW, on batches of 8 sequences of 128 to 1,024 tokens."""
    model, chance = gpt2(6), random.Random(1)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(24):
        batch = tokens(8, chance.randint(128, 1024))
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def transformer_generating() -> Iterator[None]:
    """Has four layers of GPT-2 add 24 tokens to each of six batches of 32 prompts, with a cache that grows."""
    model, chance = gpt2(4).eval(), random.Random(2)
    with torch.no_grad():
        for _ in range(6):
            cache = model(tokens(32, chance.randint(64, 768)), logits_to_keep=1).past_key_values
            for _ in range(24):
                cache = model(tokens(32, 1), past_key_values=cache).past_key_values
            del cache
            yield


def resnet_repeating() -> Iterator[None]:
    """Trains ResNet-18 with SGD and momentum, on batches of 64 images of 224 by 224."""
    with torch.device("cuda"):
        model = torchvision.models.resnet18()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(12):
        images, labels = torch.zeros(64, 3, 224, 224, device="cuda"), tokens(1, 64)[0]
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


WORKLOADS: dict[str, Callable[[], Iterator[None]]] = {
    "transformer-varying": transformer_varying,
    "transformer-generating": transformer_generating,
    "resnet-repeating": resnet_repeating,
}


def rows_so_far() -> list[Row]:
    """A block takes the number that was given up last, which compresses far better than its address."""
    rows: list[Row] = []
    numbers: dict[int, int] = {}
    vacant: list[int] = []
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            assert event["stream"] == 0
            numbers[event["addr"]] = vacant.pop() if vacant else len(numbers) + 1
            rows.append((True, numbers[event["addr"]], event["size"]))
        elif event["action"] == "free_completed":
            vacant.append(numbers.pop(event["addr"]))
            rows.append((False, vacant[-1], event["size"]))
    return rows


def fits(rows: list[Row], limit: float) -> bool:
    """Whether PyTorch's allocator serves the rows, from empty, with so many bytes."""
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    blocks = {}
    try:
        for allocates, number, size in rows:
            blocks[number] = torch.empty(size, dtype=torch.uint8, device="cuda") if allocates else None
    except torch.OutOfMemoryError:
        return False
    return True


def record(name: str) -> dict[str, object]:
    torch.cuda.memory._record_memory_history(context=None)
    step_ends = []
    for _ in WORKLOADS[name]():
        rows = rows_so_far()
        step_ends.append(len(rows))
    torch.cuda.memory._record_memory_history(None)
    reserved = torch.cuda.max_memory_reserved()
    torch._C._cuda_clearCublasWorkspaces()

    lines = (f"{'allocate' if allocates else 'free'},{number:#x},{size},0x0\n" for allocates, number, size in rows)
    text = "Action,Pointer,Size,Stream\n" + "".join(lines)
    (HERE / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    live = max(itertools.accumulate(size if allocates else -size for allocates, _, size in rows))
    percent = next(percent for percent in itertools.count(100) if fits(rows, live * percent // 100))
    return {
        "pytorch": torch.__version__,
        "live": live,
        "reserved": reserved,
        "smallest_device": percent / 100,
        "step_ends": step_ends,
    }


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(record(sys.argv[1])))
    else:  # a process for each, so that the allocator starts empty
        found = {name: subprocess.check_output([sys.executable, __file__, name], text=True) for name in WORKLOADS}
        entries = ",\n".join(f'  "{name}": {figures.strip()}' for name, figures in found.items())
        (HERE / "pytorch.json").write_text(f"{{\n{entries}\n}}\n")
