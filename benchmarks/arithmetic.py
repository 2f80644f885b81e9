"""Elementwise math and reductions."""

from pathlib import Path

import limits
import numpy as np
import torch
from calls import SPELLINGS, each_library
from harness import OURS, Speed, Speeds, geometric_mean, race

import tensorlib as tl

# Each operation, and how many operands it must read or write.
LARGE = {
    "add": (lambda lib, x, y: x + y, 3),
    "exp": (lambda lib, x, y: lib.exp(x), 2),
    "sum": (lambda lib, x, y: x.sum(), 1),
    "sum(axis=0)": (lambda lib, x, y: x.sum(0), 1),
    "std": (lambda lib, x, y: x.std(correction=0) if lib is torch else x.std(), 1),
    "argmax": (lambda lib, x, y: x.argmax(), 1),
}


def small(folder: Path) -> Speed:
    results = (each_library(code, [*SPELLINGS], 30_000) for code in ["{x} + {x}", "{x}.sum()"])
    return Speed("a + a and a.sum() on 4 x 6", geometric_mean(results), ["NumPy"], 2)


def large(folder: Path) -> Speeds:
    arrays = list(np.random.default_rng(0).random((2, 4096, 4096), np.float32))
    operands = {
        OURS: (tl, *map(tl.from_numpy, arrays)),
        "NumPy": (np, *arrays),
        "PyTorch": (torch, *map(torch.from_numpy, arrays)),
    }
    parts = []
    for work, (operation, moved) in LARGE.items():
        calls = {
            name: lambda f=operation, given=given: f(*given) for name, given in operands.items()
        }
        np.testing.assert_allclose(calls[OURS](), calls["NumPy"](), rtol=1e-5)
        calls |= (limits.memcpy if moved > 1 else limits.scan)(moved * arrays[0].nbytes)
        parts.append(Speed(work, race(calls, rounds=9), ["NumPy", "PyTorch"], 0.9))
    return Speeds("4096 x 4096 float32, each against its fastest peer", parts, 1.4)


ROWS = {"math-small": small, "math-large": large}
