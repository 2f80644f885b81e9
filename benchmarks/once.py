"""Times a load or a save as a program does it: once, in a fresh process with only its library."""

import os
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from harness import OURS, run_script


class Code(NamedTuple):
    """``imports`` and ``wrap`` run before the timing. The rest can use ``path`` and ``data``."""

    imports: str
    load: str
    save: str = ""
    wrap: str = "np.asarray"


STREAMED = """
with SafetensorsStreamer() as streamer:
    streamer.stream_file(path)
    data = dict(streamer.get_tensors())
"""
TOUCHED = """
data = load_file(path)
for t in data.values():
    t.numpy().ravel().view("u1")[::4096].max()
"""

CODE = {
    OURS: Code("from tensorlib import load, save", "data = load(path)", "save(data, path)"),
    "NumPy .npy": Code("", "data = np.load(path)", "np.save(path, data)"),
    "NumPy .npz": Code("import zipfile", "data = dict(np.load(path))", "np.savez(path, **data)"),
    "PyTorch": Code(
        "import torch", "data = torch.load(path)", "torch.save(data, path)", "torch.from_numpy"
    ),
    "safetensors": Code(
        "from safetensors.numpy import load_file, save_file",
        "data = load_file(path)",
        "save_file(data, path)",
    ),
    "safetensors, mapped": Code("from safetensors.torch import load_file", TOUCHED),
    "Run:ai": Code("from runai_model_streamer import SafetensorsStreamer", STREAMED),
}

TIMING = """
import sys, time, numpy as np
{imports}
path = sys.argv[1]
{setup}
np.ones(2 << 30, np.uint8)  # or a virtual machine may have to fetch memory back from its host
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""

MAKING = """
rng = np.random.default_rng(0)
data = {{f"t{{i}}": {wrap}(rng.random({shape}, np.float32)) for i in range({count})}}
data = data["t0"] if path.endswith(".npy") else data
"""


def _medians(
    scripts: Mapping[str, tuple[str, Path]], prepare: Callable[[Path], object], turns: int
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in scripts}
    for turn in range(turns):
        for name in sorted(scripts, reverse=turn % 2 == 1):
            script, path = scripts[name]
            prepare(path)
            times[name] += run_script(script, path)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def race_loads(
    paths: Mapping[str, Path], prepare: Callable[[Path], object], turns: int = 7
) -> dict[str, float]:
    os.sync()  # or write-back would run during the timing
    scripts = {
        name: (TIMING.format(imports=CODE[name].imports, setup="", work=CODE[name].load), path)
        for name, path in paths.items()
    }
    return _medians(scripts, prepare, turns)


def race_saves(
    names: list[str], path: Path, count: int, shape: tuple[int, ...], turns: int = 7
) -> dict[str, float]:
    """Each saves so many float32 tensors to a new file."""
    scripts = {}
    for name in names:
        imports, _, save, wrap = CODE[name]
        setup = MAKING.format(wrap=wrap, shape=shape, count=count)
        scripts[name] = TIMING.format(imports=imports, setup=setup, work=save), path
    seconds = _medians(scripts, lambda path: path.unlink(missing_ok=True), turns)
    path.unlink()
    return seconds
