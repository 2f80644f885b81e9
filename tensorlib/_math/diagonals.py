"""Diagonal and triangular matrices."""

from operator import index
from typing import Any, SupportsIndex

from .. import _core
from .._core import Tensor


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


def tril(x: Any, /, k: SupportsIndex = 0) -> Tensor:
    """A copy with zeros above diagonal ``k`` of the last two axes."""
    return _core.triangle(x, k, False)


def triu(x: Any, /, k: SupportsIndex = 0) -> Tensor:
    """A copy with zeros below diagonal ``k`` of the last two axes."""
    return _core.triangle(x, k, True)
