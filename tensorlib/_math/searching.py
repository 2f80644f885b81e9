"""Searching, sorting and sets."""

from __future__ import annotations

from contextlib import suppress
from operator import index
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _core
from .._core import Tensor
from .bridge import Array, compute, computed, numbers, positions
from .dtypes import result_type
from .indexing import take_along_axis

if TYPE_CHECKING:
    from .._core import _Out, _Shape

_Kind = Literal["quicksort", "mergesort", "heapsort", "stable"] | None
_MISSING: Any = object()


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero."""
    t = _core.operand(x)
    if t.ndim == 0:
        raise ValueError("nonzero needs at least 1 dimension")
    indices: tuple[Tensor, ...] = compute(np.nonzero, (t,))
    return indices


def count_nonzero(x: Any, /, axis: _Shape | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over some axes or all."""
    return _core.operand(x).bool().sum(axis, keepdims=keepdims)


@overload
def where(condition: Any, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Any, x1: Any, x2: Any, /, *, out: _Out = None) -> Tensor: ...
def where(condition: Any, x1: Any = _MISSING, x2: Any = _MISSING, /, *, out: _Out = None) -> Any:
    """``x1`` where the condition is true, else ``x2``. With neither, ``nonzero(condition)``."""
    if (x1 is _MISSING) != (x2 is _MISSING):
        raise ValueError("where takes both of x1 and x2, or neither")
    if x1 is not _MISSING:
        return _core.where(condition, x1, x2, out)
    if out is not None:
        raise ValueError("where takes out= only with x1 and x2")
    return nonzero(condition)


def searchsorted(
    x1: Any, x2: Any, /, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Tensor:
    """Where each of ``x2`` would go in the sorted vector ``x1``."""
    order = None if sorter is None else positions(sorter)
    if order is not None and order.size:  # the standard lets positions count from the end
        order = np.where(order < 0, order + order.size, order)
    t = _core.operand(x1)
    if type(x2) in (int, float):  # it is compared as it would be by ==
        with suppress(ArithmeticError), np.errstate(over="raise"):
            x2 = _core.tensor(x2, result_type(t, x2))
    return computed(np.searchsorted, (t, x2), side, order)


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: _Kind = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """A sorted copy, along an axis or flattened. NaN counts as greater than any number."""

    def sorted_copy(a: Array) -> Array:
        # The unstable sort is much faster, and only a negative zero could tell the two apart.
        shows = a.dtype.kind == "c" or (a.dtype.kind == "f" and np.signbit(a[a == 0]).any())
        method = kind or ("stable" if stable and shows else None)
        if descending:
            return np.flip(np.sort(np.flip(a, axis), axis, method), axis)
        return np.sort(a, axis, method)

    return computed(sorted_copy, (x,))


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: _Kind = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> Tensor:
    """The positions that would sort ``x``. If ``stable``, equal elements keep their order."""
    a, method = np.atleast_1d(numbers(x)), kind or ("stable" if stable else None)
    if not descending:
        return _core.adopt(np.argsort(a, axis, method))
    order = np.flip(np.argsort(np.flip(a, axis), axis, method), axis)
    return _core.adopt(order.shape[axis or 0] - 1 - order)


def partition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """A copy with element ``kth`` where a sort would put it, and no greater one before it."""
    return computed(np.partition, (x,), kth, axis, kind)


def partition_in_place(
    self: Tensor, /, kth: Any, axis: int = -1, kind: str = "introselect"
) -> None:
    self.copy_(partition(self, kth, index(axis), kind))


def argpartition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """The positions that would partition ``x``."""
    return computed(np.argpartition, (x,), kth, axis, kind)


class TopkResult(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(
    input: Any, /, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> TopkResult:
    """The ``k`` largest or smallest elements along ``dim``, and their positions. NaN is largest."""
    t, count = _core.operand(input), index(k)
    if t.dtype.kind == "c":
        raise TypeError("topk: complex numbers have no order")
    a = np.atleast_1d(numbers(t))
    along = normalize_axis_index(dim, a.ndim)
    extent = a.shape[along]
    if not 0 <= count <= extent:
        raise ValueError(f"topk: cannot take {count} along axis {along} of shape {t.shape}")
    if t.ndim == 0:
        return TopkResult(t.clone(), _core.zeros((), np.int64))
    first, kth = (extent - count, extent - count) if largest else (0, count - 1)
    order = np.argpartition(a, kth, along) if count else np.empty(a.shape, np.int64)
    chosen = _core.from_numpy(order).narrow(along, first, count).clone()
    if sorted:
        ranks = argsort(take_along_axis(a, chosen, along), along, descending=largest, stable=False)
        chosen = take_along_axis(chosen, ranks, along)
    return TopkResult(take_along_axis(t, chosen, along), chosen)


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values or slices, always sorted. With any ``return_`` flag, a tuple."""
    flags = return_index, return_inverse, return_counts
    return compute(np.unique, (x,), *flags, axis, equal_nan=equal_nan)


def unique_method(self: Tensor, /, **options: Any) -> Any:
    """Takes keywords only, since PyTorch's method has its flags in another order."""
    return unique(self, **options)


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Any, /) -> UniqueAllResult:
    """The distinct values, where each first is, which of them each element is, and their counts."""
    t = _core.operand(x)
    values, first, inverse, counts = compute(np.unique, (t,), True, True, True, equal_nan=False)
    return UniqueAllResult(values, first, inverse.reshape(t.shape), counts)


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs."""
    return UniqueCountsResult(*compute(np.unique, (x,), return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values, and which of them each element is."""
    t = _core.operand(x)
    values, inverse = compute(np.unique, (t,), return_inverse=True, equal_nan=False)
    return UniqueInverseResult(values, inverse.reshape(t.shape))


def unique_values(x: Any, /) -> Tensor:
    """The distinct values, sorted. Each NaN is distinct."""
    return computed(np.unique, (x,), equal_nan=False)


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """True where an element of ``x1`` is among those of ``x2``."""
    return computed(np.isin, (x1, x2), assume_unique, invert)
