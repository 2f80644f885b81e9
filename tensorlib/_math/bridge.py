"""Calls NumPy on views of tensors, and takes its results over without a copy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._core import Tensor
from .._core import compute as compute
from .._core import numbers as numbers
from .._dtypes import is_storage_only

Array = np.ndarray[Any, Any]

_UINT64 = np.dtype(np.uint64)
_VALUES = (list, tuple, int, float, complex, np.generic)

computed: Callable[..., Tensor] = compute  # for a function that has one result


def view(x: Any) -> Array:
    """For functions that only move elements, which every dtype allows."""
    return _core.operand(x).numpy()


def flat(x: Any) -> Tensor:
    """The elements in C order, to be read. A copy made here is not one for ``copy_guard``."""
    t = _core.operand(x)
    return t if t.ndim == 1 else t.contiguous().ravel()


def writable(name: str, x: Any) -> Tensor:
    """A tensor over the memory of ``x``, which is about to be changed."""
    if isinstance(x, _VALUES):
        raise TypeError(f"{name} writes to a tensor or an array, not to a {type(x).__name__}")
    return _core.target(x)


def require_math(x: Any) -> None:
    if isinstance(x, Tensor) and is_storage_only(x.dtype):
        raise TypeError(f"{x.dtype} can be stored, viewed and cast only. Use float() first")


def positions(x: Any) -> Array:
    """NumPy refuses uint64 where it wants indices or counts, and [] is not float."""
    array = view(x)
    if array.size == 0:
        return np.empty(array.shape, np.int64)
    return np.minimum(array, 2**63 - 1).astype(np.int64) if array.dtype == _UINT64 else array


def store_in_place(symbol: str, result: Tensor, target: Tensor) -> Tensor:
    """Ends an operator such as ``@=``, which never resizes its target."""
    if result.shape != target.shape:
        raise ValueError(
            f"{symbol}: the result has shape {result.shape}, but its target has {target.shape}"
        )
    return _core.deliver(symbol, result, target)
