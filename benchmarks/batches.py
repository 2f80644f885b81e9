"""Gathering rows, stacking, and random numbers."""

from pathlib import Path

import limits
import numpy as np
import torch
from harness import OURS, Speed, race

import tensorlib as tl

PEERS = ["NumPy", "PyTorch"]


def _gather(work: str, shape: tuple[int, int], count: int, floor: float) -> Speed:
    generator = np.random.default_rng(0)
    a, rows = generator.random(shape, np.float32), generator.integers(shape[0], size=count)
    t, p, torch_rows = tl.from_numpy(a), torch.from_numpy(a), torch.from_numpy(rows)
    np.testing.assert_array_equal(t[rows], a[rows])
    peers = {
        "NumPy a[rows]": lambda: a[rows],
        "NumPy take": lambda: a.take(rows, 0),
        "PyTorch p[rows]": lambda: p[torch_rows],
        "PyTorch index_select": lambda: p.index_select(0, torch_rows),
    }
    calls = {OURS: lambda: t[rows], **peers, **limits.memcpy(2 * t[:count].nbytes)}
    return Speed(work, race(calls, rounds=7), [*peers], floor)


def gather(folder: Path) -> Speed:
    return _gather("10,000 rows of 10,000 float32 out of 30,000", (30_000, 10_000), 10_000, 1.3)


def gather_narrow(folder: Path) -> Speed:
    return _gather("1M rows of 16 float32 out of 4M", (4_000_000, 16), 1_000_000, 1.5)


def randn(folder: Path) -> Speed:
    generator = np.random.default_rng(0)
    calls = {
        OURS: lambda: tl.randn(1 << 24, dtype=tl.float32),
        "NumPy": lambda: generator.standard_normal(1 << 24, np.float32),
        "PyTorch": lambda: torch.randn(1 << 24),
    }
    return Speed("randn of 16M float32", race(calls, rounds=7), ["PyTorch"], 0.9)


def stack(folder: Path) -> Speed:
    generator = np.random.default_rng(0)
    arrays = [generator.random((3, 224, 224), np.float32) for _ in range(256)]
    ours, theirs = list(map(tl.from_numpy, arrays)), list(map(torch.from_numpy, arrays))
    np.testing.assert_array_equal(tl.stack(ours), np.stack(arrays))
    calls = {
        OURS: lambda: tl.stack(ours),
        "NumPy": lambda: np.stack(arrays),
        "PyTorch": lambda: torch.stack(theirs),
        **limits.memcpy(2 * sum(a.nbytes for a in arrays)),
    }
    return Speed("stack of 256 images, 3 x 224 x 224 float32", race(calls, rounds=9), PEERS, 1.3)


ROWS = {
    "gather": gather,
    "gather-narrow": gather_narrow,
    "randn": randn,
    "stack": stack,
}
