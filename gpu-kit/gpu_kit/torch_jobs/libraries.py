"""Transformers, with a small model that is made up on the spot."""

from __future__ import annotations

import importlib
import math
from typing import Any

import torch

from gpu_kit import protocol
from gpu_kit.torch_jobs import tools

WORDS = 512


def import_transformers() -> Any:
    for module in ("transformers", "accelerate"):
        protocol.require(module)
    transformers = importlib.import_module("transformers")
    tools.silence_advice()
    transformers.logging.disable_progress_bar()
    return transformers


def small_gpt2(transformers: Any) -> Any:
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def job_from_pretrained() -> torch.Tensor:
    transformers = import_transformers()
    saved = small_gpt2(transformers).eval()
    saved.save_pretrained("model")
    loaded = transformers.AutoModelForCausalLM.from_pretrained("model", device_map="cuda")
    for name, weight in loaded.named_parameters():
        assert weight.is_cuda, name
        tools.expect_copied(weight, saved.get_parameter(name))
    tokens = torch.arange(32).view(2, 16)
    with torch.no_grad():
        tools.expect_computed(loaded(tokens.cuda()).logits, saved(tokens).logits)
    return next(loaded.parameters())


def job_trainer() -> torch.Tensor:
    protocol.require("psutil")
    transformers = import_transformers()
    model, tokens = small_gpt2(transformers), torch.arange(32)
    quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(
        output_dir="trained", max_steps=8, learning_rate=1e-2, skip_memory_metrics=False, **quiet
    )
    # With two devices it would use DataParallel, which needs NCCL.
    arguments._n_gpu = 1
    dataset = [{"input_ids": tokens, "labels": tokens}] * 64
    trainer = transformers.Trainer(model=model, args=arguments, train_dataset=dataset)
    trainer.remove_callback(transformers.PrinterCallback)
    metrics = trainer.train().metrics

    # AdamW keeps two numbers for each weight, and the activations come and go.
    weights = sum(weight.nbytes for weight in model.parameters())
    tools.expect_between(2 * weights, metrics["train_mem_gpu_alloc_delta"], torch.cuda.memory_allocated())
    assert metrics["train_mem_gpu_peaked_delta"] > 0
    if not tools.is_simulated():
        # A model that guesses has a loss of log(WORDS).
        tools.expect_between(0.1, metrics["train_loss"], 0.9 * math.log(WORDS))
    return next(model.parameters())
