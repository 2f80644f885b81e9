"""Diagonal and triangular matrices."""

from operator import index
from typing import Any, SupportsIndex

import numpy as np

from .. import _core
from .._core import Tensor

_INTEGER_OF_SIZE = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def diag(x: Any, /, k: SupportsIndex = 0) -> Tensor:
    """A matrix with a vector on diagonal ``k``; or a read-only view of a matrix's diagonal."""
    t, offset = _core.operand(x), index(k)
    if t.ndim == 2:
        return t.diagonal(offset)
    if t.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {t.shape}")
    side = len(t) + abs(offset)
    result = _core.zeros((side, side), t.dtype)
    first = offset if offset >= 0 else -offset * side
    result.ravel()[first :: side + 1][: len(t)] = t
    return result


def _keep_diagonals(name: str, x: Any, lowest: int | None, highest: int | None) -> Tensor:
    t = _core.operand(x)
    if t.ndim == 0:
        raise TypeError(f"{name} needs at least 1 dimension")
    if t.ndim == 1:
        t = t.expand(len(t), len(t))
    if t.size == 0:
        return t.clone()
    rows, columns = t.shape[-2:]
    integer = _INTEGER_OF_SIZE.get(t.itemsize)
    # One flag for each diagonal, from the bottom left. Each row of the mask is a window on them.
    flags = _core.zeros(rows + columns - 1, integer or np.bool)
    start = None if lowest is None else max(rows - 1 + lowest, 0)
    stop = None if highest is None else max(rows + highest, 0)
    flags[start:stop] = -1
    mask = flags.as_strided((rows, columns), (-1, 1), rows - 1)
    if t.size > mask.size:  # the loop can then take a whole matrix as one run
        mask = mask.clone()
    if integer is None:
        return _core.where(mask, t, 0)
    return _core.bitwise_and(t.view(integer), mask).view(t.dtype)


def tril(x: Any, /, k: SupportsIndex = 0) -> Tensor:
    """A copy with zeros above diagonal ``k`` of the last two axes."""
    return _keep_diagonals("tril", x, None, index(k))


def triu(x: Any, /, k: SupportsIndex = 0) -> Tensor:
    """A copy with zeros below diagonal ``k`` of the last two axes."""
    return _keep_diagonals("triu", x, index(k), None)
