"""A training run's checkpoints: restoring GPT-2, and saving it with AdamW's state."""

import statistics
from functools import cache
from pathlib import Path

import torch
from harness import OURS, Size, Speed, run_script, warm
from huggingface_hub import hf_hub_download

import tensorlib as tl

# GPT-2's modules and parameters, without the seconds that importing transformers takes.
MODEL = """
import gc, statistics, sys, time, warnings, numpy as np, torch
from safetensors import safe_open

warnings.simplefilter("ignore")
model, path = torch.nn.Module(), sys.argv[2]
with safe_open(sys.argv[1], "torch") as f:
    for key in f.keys():
        *steps, name = key.split(".")
        module = model
        for step in steps:
            if not hasattr(module, step):
                module.add_module(step, torch.nn.Module())
            module = getattr(module, step)
        if name != "bias" or steps[-1] != "attn":  # a constant mask, which the model makes itself
            weights = torch.ones(f.get_slice(key).get_shape())
            module.register_parameter(name, torch.nn.Parameter(weights))
"""

RESTORING = """
{imports}
gc.collect()  # or a full collection of what PyTorch imported may fall to either side
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
before, start = resident("VmHWM:"), time.perf_counter()
{work}
print(time.perf_counter() - start, resident("VmHWM:") - before)
assert model.wte.weight[0, 0] != 1
"""
RESTORERS = {
    OURS: ("a.tl", "from tensorlib import load", "load(path, into=model)"),
    "safetensors, mapped": (
        "a.safetensors",
        "from safetensors.torch import load_file",
        "model.load_state_dict(load_file(path))",
    ),
    "PyTorch, mapped": ("a.pt", "", "model.load_state_dict(torch.load(path, mmap=True))"),
}

# Prints the stall, and the time of a Python loop's round during up to 2 s of the write and alone.
SAVING = """
import shutil
from concurrent.futures import Future

optimizer = torch.optim.AdamW(model.parameters())
for p in model.parameters():
    moments = {{"exp_avg": torch.ones_like(p), "exp_avg_sq": torch.ones_like(p)}}
    optimizer.state[p] = {{"step": torch.ones(()), **moments}}
state = lambda: {{"model": model.state_dict(), "optimizer": optimizer.state_dict()}}
{imports}

def round_time(is_done):
    start, rounds = time.perf_counter(), 0
    while not rounds or not is_done():
        sum(i * i for i in range(10_000))
        rounds += 1
    return (time.perf_counter() - start) / rounds

times = []
for _ in range(4):
    until = time.perf_counter() + 0.3
    alone = round_time(lambda: time.perf_counter() > until)
    start = time.perf_counter()
    {work}
    stall, until = time.perf_counter() - start, time.perf_counter() + 2
    during = round_time(lambda: future.done() or time.perf_counter() > until)
    times.append((stall, during, alone))
    future.result()
    copy = None
    shutil.rmtree(path, ignore_errors=True)
print(*map(statistics.median, zip(*times[1:])))
"""
SAVERS = {
    OURS: (
        "import tensorlib as tl; checkpoints = tl.Checkpoints(path)",
        "future = checkpoints.save(1, state())",
    ),
    "DCP": (
        "import torch.distributed.checkpoint as dcp",
        "future = dcp.async_save(state(), checkpoint_id=path, no_dist=True)",
    ),
    "cloning": (
        "from torch.utils._pytree import tree_map_only; future = Future(); future.set_result(0)",
        "copy = tree_map_only(torch.Tensor, torch.clone, state())",
    ),
}
_results: dict[str, dict[str, list[float]]] = {}


@cache
def _weights() -> str:
    return hf_hub_download("openai-community/gpt2", "model.safetensors")


def _medians(runs: dict[str, list[list[float]]]) -> dict[str, list[float]]:
    return {name: [*map(statistics.median, zip(*run, strict=True))] for name, run in runs.items()}


def _restores(folder: Path) -> dict[str, list[float]]:
    if "restores" not in _results:
        weights = tl.load(_weights(), framework="torch")
        weights = {key: t for key, t in weights.items() if not key.endswith(".attn.bias")}
        tl.save(weights, folder / "a.tl", durable=True)
        tl.save(weights, folder / "a.safetensors", durable=True)
        torch.save(weights, folder / "a.pt")
        runs: dict[str, list[list[float]]] = {name: [] for name in RESTORERS}
        for turn in range(7):
            for name in sorted(RESTORERS, reverse=turn % 2 == 1):
                file, imports, work = RESTORERS[name]
                warm(folder)
                script = MODEL + RESTORING.format(imports=imports, work=work)
                runs[name].append(run_script(script, _weights(), folder / file))
        _results["restores"] = _medians(runs)
    return _results["restores"]


def _saves(folder: Path) -> dict[str, list[float]]:
    if "saves" not in _results:
        runs: dict[str, list[list[float]]] = {name: [] for name in SAVERS}
        for turn in range(3):
            for name in sorted(SAVERS, reverse=turn % 2 == 1):
                script = MODEL + SAVING.format(imports=SAVERS[name][0], work=SAVERS[name][1])
                runs[name].append(run_script(script, _weights(), folder / "run"))
        _results["saves"] = _medians(runs)
    return _results["saves"]


def restore(folder: Path) -> Speed:
    seconds = {name: figures[0] for name, figures in _restores(folder).items()}
    return Speed("GPT-2 into a built model, in a fresh process", seconds, list(seconds)[1:], 1.0)


def restore_memory(folder: Path) -> Size:
    peaks = {name: figures[1] / 2**20 for name, figures in _restores(folder).items()}
    return Size("peak memory of that, beyond the model", peaks, "MiB", 64)


def stall(folder: Path) -> Speed:
    seconds = {name: figures[0] for name, figures in _saves(folder).items()}
    work = "how long a background save of GPT-2 and AdamW's state holds the caller, second call on"
    return Speed(work, seconds, ["DCP", "cloning"], 2)


def meanwhile(folder: Path) -> Speed:
    saves = _saves(folder)
    _, during, alone = saves[OURS]
    seconds = {OURS: during, "alone": alone, "DCP": saves["DCP"][1] * alone / saves["DCP"][2]}
    return Speed("a round of a Python loop during that write", seconds, ["alone"], 0.85)


ROWS = {
    "restore": restore,
    "restore-memory": restore_memory,
    "stall": stall,
    "meanwhile": meanwhile,
}
