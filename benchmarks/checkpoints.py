"""A training run's checkpoints: restoring GPT-2, and saving it with AdamW's state."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

from libraries import FROM_SAFETENSORS, GPT2, MAPPED, stored, using
from operands import PYTORCH
from race import OURS, Turns, race
from results import Point, speed

# What restores a model: the format, the imports and the statement.
RESTORERS = {
    OURS: (".tl", "from tensorlib import load", "load(path, into=model)"),
    MAPPED: (".safetensors", FROM_SAFETENSORS, "model.load_state_dict(load_file(path))"),
    "PyTorch's mapping": (".pt", "", "model.load_state_dict(torch.load(path, mmap=True))"),
}
SAVERS = {
    OURS: ("import tensorlib as tl; saver = tl.Checkpoints(path)", "saver.save(1, state())"),
    "DCP's `async_save`": (
        "import torch.distributed.checkpoint as dcp",
        "dcp.async_save(state(), checkpoint_id=path, no_dist=True)",
    ),
    "cloning each tensor": (
        "from torch.utils._pytree import tree_map_only",
        "tree_map_only(torch.Tensor, torch.clone, state())",
    ),
}


def built_model(weights: str) -> Any:
    """GPT-2's modules and parameters, without the seconds that importing transformers takes."""
    import torch
    from safetensors import safe_open

    model = torch.nn.Module()
    with safe_open(weights, "torch") as f:
        for key in f.offset_keys():
            *steps, name = key.split(".")
            module = model
            for step in steps:
                if not hasattr(module, step):
                    module.add_module(step, torch.nn.Module())
                module = getattr(module, step)
            ones = torch.ones(f.get_slice(key).get_shape())
            module.register_parameter(name, torch.nn.Parameter(ones))
    return model


def training_state(model: Any) -> Callable[[], dict[str, Any]]:
    import torch

    optimizer = torch.optim.AdamW(model.parameters())
    for p in model.parameters():
        moments = {"exp_avg": torch.ones_like(p), "exp_avg_sq": torch.ones_like(p)}
        optimizer.state[p] = {"step": torch.ones(()), **moments}
    return lambda: {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def _round_time(seconds: float, is_done: Callable[[], bool]) -> float:
    start, rounds = time.perf_counter(), 0
    while not rounds or not (is_done() or time.perf_counter() > start + seconds):
        sum(i * i for i in range(10_000))
        rounds += 1
    return (time.perf_counter() - start) / rounds


def slowdown(save: Future[Any] | dict[str, Any], folder: str) -> float:
    """The time of a Python loop during up to 2 s of a background save, over its time after it."""
    if isinstance(save, dict):  # the clones, which nobody writes
        return 1
    during = _round_time(2, save.done)
    save.result()
    shutil.rmtree(folder)
    return during / _round_time(0.3, lambda: False)


def _building() -> str:
    return f"from checkpoints import *\nmodel = built_model({stored(GPT2, '.safetensors')!r})\n"


@cache
def _restores() -> dict[str, Turns]:
    found = {
        name: using(
            PYTORCH,
            stored(GPT2, suffix),
            statement,
            _building() + imports,
            prepare="warm(path)",
            result="[checksum(p.detach()) for p in model.parameters()]",
        )
        for name, (suffix, imports, statement) in RESTORERS.items()
    }
    return race(found, rounds=7, fresh=True)


@cache
def _saves() -> dict[str, Turns]:
    setup = _building() + "state, saves = training_state(model), []\n"
    with tempfile.TemporaryDirectory() as folder:
        found = {
            name: using(
                PYTORCH,
                f"{folder}/{number}",
                f"saves.append({call})",
                setup + imports,
                figure="slowdown(saves.pop(), path)",
            )
            for number, (name, (imports, call)) in enumerate(SAVERS.items())
        }
        return race(found, rounds=5, span=0)


def restore(folder: Path) -> Iterator[Point]:
    yield speed("GPT-2's weights into a built model", _restores(), 1.0)


def restore_memory(folder: Path) -> Iterator[Point]:
    peaks = {name: turns.peak for name, turns in _restores().items()}
    yield Point("Peak beyond the model", peaks, "MiB", ceiling=64)


def stall(folder: Path) -> Iterator[Point]:
    yield speed("How long a background save with AdamW's state holds the caller", _saves(), 2)


def meanwhile(folder: Path) -> Iterator[Point]:
    """A loop that keeps 0.85 of its speed takes 1 / 0.85 of its time."""
    amounts = {name: turns.figure for name, turns in _saves().items() if "cloning" not in name}
    work = "The time of a Python loop during that write, over its time alone"
    yield Point(work, amounts, "times", ceiling=1 / 0.85)


ROWS = {
    "restore": restore,
    "restore-memory": restore_memory,
    "stall": stall,
    "meanwhile": meanwhile,
}
