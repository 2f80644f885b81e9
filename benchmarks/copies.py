"""Large copies that change the layout or the dtype."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import limits
import numpy as np
import torch
from harness import OURS, Speed, race

import tensorlib as tl

Operation = Callable[[Any], Any]


def _row(
    work: str, data: np.ndarray, ours: Operation, numpy: Operation, pytorch: Operation, floor: float
) -> Speed:
    t, p = tl.from_numpy(data), torch.from_numpy(data)
    np.testing.assert_array_equal(ours(t), numpy(data))
    calls = {
        OURS: lambda: ours(t),
        "NumPy": lambda: numpy(data),
        "PyTorch": lambda: pytorch(p),
        **limits.memcpy(t.nbytes + ours(t).nbytes),
    }
    return Speed(work, race(calls, rounds=9), ["NumPy", "PyTorch"], floor)


def transpose(folder: Path) -> Speed:
    return _row(
        "T.contiguous(), 4096 x 4096 float32",
        np.random.default_rng(0).random((4096, 4096), np.float32),
        lambda t: t.T.contiguous(),
        lambda a: np.ascontiguousarray(a.T),
        lambda p: p.T.contiguous(),
        floor=3,
    )


def channels(folder: Path) -> Speed:
    return _row(
        "NHWC to NCHW, 256 x 224 x 224 x 3 uint8",
        np.random.default_rng(0).integers(0, 256, (256, 224, 224, 3), np.uint8),
        lambda t: t.permute(0, 3, 1, 2).contiguous(),
        lambda a: np.ascontiguousarray(a.transpose(0, 3, 1, 2)),
        lambda p: p.permute(0, 3, 1, 2).contiguous(),
        floor=3,
    )


def cast(folder: Path) -> Speed:
    return _row(
        "float32 to float16, 16M",
        np.random.default_rng(0).random(1 << 24, np.float32),
        lambda t: t.half(),
        lambda a: a.astype(np.float16),
        lambda p: p.half(),
        floor=2,
    )


ROWS = {"transpose": transpose, "channels": channels, "cast": cast}
