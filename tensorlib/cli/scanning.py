"""Reads the elements of a file's tensors a few at a time, verified, for commands that compute."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from .._core import Tensor, TensorInfo
from ..io.casting import is_floating
from ..io.pieces import PieceReader

STEP = 1 << 18  # elements. It divides those in a PieceReader's part, whatever their dtype


def scan(
    infos: Sequence[TensorInfo], on_progress: Callable[[int], object]
) -> Iterator[Iterator[Tensor]]:
    """For each tensor, vectors of STEP elements and then the rest. They must be used up in turn."""
    reader = PieceReader()
    reader.on_progress = on_progress
    parts: Iterator[Any] = chain.from_iterable(reader.batches(infos))
    steps = (p.reshape(-1)[at : at + STEP] for p in parts for at in range(0, p.size, STEP))
    return (islice(steps, -(-math.prod(info.shape) // STEP)) for info in infos)


def for_math(t: Tensor) -> Tensor:
    """The same values, in a dtype that has fast arithmetic."""
    if t.dtype.kind == "b":
        return t.to("uint8")
    return t.to("float32") if is_floating(t.dtype) and t.dtype.itemsize < 4 else t
