"""Whole epochs of batches, from memory and from a cold file, and the wait for the first batch."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import OURS, Size, Sizes, Speed, Speeds, race, run_script
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import tensorlib as tl

BATCH = 256


def _sliced(x: Any, y: Any, order: Any) -> Iterator[tuple[Any, Any]]:
    for start in range(0, len(x), BATCH):
        rows = order[start : start + BATCH]
        yield x[rows], y[rows]


def _epoch(rows: int, width: int) -> list[Speed]:
    x, y = torch.randn(rows, width), torch.randint(10, (rows,))
    a, b, generator = x.numpy(), y.numpy(), np.random.default_rng(0)
    whole_batches = BatchSampler(RandomSampler(range(rows)), BATCH, drop_last=False)
    loader = DataLoader(TensorDataset(x, y), batch_size=None, sampler=whole_batches)
    ours = {f: tl.batches((x, y), BATCH, shuffle=True, framework=f) for f in ("torch", "numpy")}
    passes = {
        "PyTorch": {
            OURS: ours["torch"].__iter__,
            "DataLoader": loader.__iter__,
            "PyTorch x[perm[i:j]]": lambda: _sliced(x, y, torch.randperm(rows)),
            "NumPy x[perm[i:j]]": lambda: (
                (torch.from_numpy(p), torch.from_numpy(q))
                for p, q in _sliced(a, b, generator.permutation(rows))
            ),
        },
        "NumPy": {
            OURS: ours["numpy"].__iter__,
            "NumPy x[perm[i:j]]": lambda: _sliced(a, b, generator.permutation(rows)),
        },
    }
    speeds = []
    for library, starts in passes.items():
        calls = {name: lambda f=f: [None for _ in f()] for name, f in starts.items()}
        work = f"{rows:,} x {width} float32, for {library}"
        speeds.append(Speed(work, race(calls, rounds=15), [*starts][1:], 1.5))
    return speeds


def epoch(folder: Path) -> Speeds:
    parts = _epoch(10_000, 32) + _epoch(60_000, 784)
    return Speeds(f"one shuffled epoch with labels, in batches of {BATCH}", parts)


FIRST_BATCH = """
import sys, time, tensorlib as tl
before, start = resident("VmHWM:"), time.perf_counter()
windows = tl.open(sys.argv[1]).root.unfold(0, 1024, 1)
batch = next(iter(tl.batches(windows, 32, shuffle=True, seed=0)))
print(time.perf_counter() - start, resident("VmHWM:") - before)
"""


def first_batch(folder: Path) -> Sizes:
    tl.save(tl.randint(50_000, size=100_001_023, dtype=tl.uint16), folder / "tokens.tl")
    os.sync()
    runs = [run_script(FIRST_BATCH, folder / "tokens.tl") for _ in range(9)]
    seconds, nbytes = map(statistics.median, zip(*runs, strict=True))
    parts = [Size("time", {OURS: seconds * 1e3}, "ms", 20)]
    parts.append(Size("memory", {OURS: nbytes / 2**20}, "MiB", 16))
    return Sizes("from open to the first of 100M shuffled windows, in a fresh process", parts)


STREAM = """
import os, sys, time, numpy as np, tensorlib as tl
descriptor = os.open(sys.argv[1], os.O_RDONLY)
os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
np.ones(2 << 30, np.uint8)  # or a virtual machine may have to fetch memory back from its host
rows, batches = tl.open(sys.argv[1]).root, tl.batches
start = time.perf_counter()
for batch in {batches}:
    pass
print(time.perf_counter() - start)
"""
STREAMS = {
    OURS: f"batches(rows, {BATCH}, shuffle='blocks', seed=0)",
    "batches in order": f"batches(rows, {BATCH})",
    "slices of 64 MiB": "(rows[i : i + 16_384] for i in range(0, len(rows), 16_384))",
}


def stream(folder: Path) -> Speed:
    tl.save(tl.rand(500_000, 1024, dtype=tl.float32), folder / "rows.tl", durable=True)
    times: dict[str, list[float]] = {name: [] for name in STREAMS}
    for _ in range(5):
        for name, batches in STREAMS.items():
            times[name] += run_script(STREAM.format(batches=batches), folder / "rows.tl")
    seconds = {name: statistics.median(each) for name, each in times.items()}
    return Speed(
        "an epoch of a cold file of 2 GB, shuffled by blocks", seconds, [*STREAMS][1:], 0.7
    )


ROWS = {"epoch": epoch, "first-batch": first_batch, "stream": stream}
