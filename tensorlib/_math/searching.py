"""Searching, sorting and sets."""

from __future__ import annotations

import math
from contextlib import suppress
from operator import index
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _core
from .._core import Tensor
from .._core import nonzero as nonzero
from .._dtypes import is_from_ml_dtypes
from .bridge import Array, compute, computed, flat, numbers, positions
from .dtypes import result_type
from .indexing import take_along_axis

if TYPE_CHECKING:
    from .._core import _Out, _Shape

_Kind = Literal["quicksort", "mergesort", "heapsort", "stable"] | None
_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
_MISSING: Any = object()


def count_nonzero(x: Any, /, axis: _Shape | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over some axes or all."""
    if axis is None and keepdims is False:
        return _core.count_nonzero(x)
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
    is_plain = order is None and side in ("left", "right")
    if is_plain and (places := _core.search_sorted(t, x2, side == "right")) is not None:
        return places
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
    if axis is None:
        x, axis = flat(x), 0
    if kind in _KINDS and (result := _core.sorted_values(x, axis, descending)) is not None:
        return result

    def sorted_copy(a: Array) -> Array:
        method = kind or ("stable" if stable else None)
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
    if axis is None:
        x, axis = flat(x), 0
    if kind in _KINDS and (result := _core.sorted_positions(x, axis, descending)) is not None:
        return result
    a, method = np.atleast_1d(numbers(x)), kind or ("stable" if stable else None)
    if not descending:
        return _core.adopt(np.argsort(a, axis, method))
    order = np.flip(np.argsort(np.flip(a, axis), axis, method), axis)
    return _core.adopt(order.shape[axis] - 1 - order)


def _is_usual_partition(t: Tensor, kth: Any, axis: Any) -> bool:
    """True if it is of NumPy's own dtypes, at one place along one axis."""
    is_usual = type(kth) is type(axis) is int and not is_from_ml_dtypes(t.dtype)
    return is_usual and -t.ndim <= axis < t.ndim


def partition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """A copy with element ``kth`` where a sort would put it, and no greater one before it."""
    t = _core.operand(x)
    if axis is None or not _is_usual_partition(t, kth, axis):
        return computed(np.partition, (t,), kth, axis, kind)
    result = t.clone()
    result.numpy().partition(kth, axis, kind)  # type: ignore[call-overload]
    return result


def partition_in_place(
    self: Tensor, /, kth: Any, axis: int = -1, kind: str = "introselect"
) -> None:
    self.copy_(partition(self, kth, index(axis), kind))


def argpartition(x: Any, /, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """The positions that would partition ``x``."""
    t = _core.operand(x)
    if axis is None or not _is_usual_partition(t, kth, axis):
        return computed(np.argpartition, (t,), kth, axis, kind)
    return _core.adopt(t.numpy().argpartition(kth, axis, kind))  # type: ignore[call-overload]


def middle_mean(x: Any, axis: _Shape | None, keepdims: bool) -> Tensor:
    """The median. NumPy's own takes longer than a whole sort does."""
    t = _core.operand(x)
    if t.size == 0 or t.ndim == 0 or t.dtype.kind == "c" or not isinstance(axis, int | None):
        return computed(np.median, (t,), axis, keepdims=keepdims)
    along = 0 if axis is None else normalize_axis_index(axis, t.ndim)
    values = sort(t, None if axis is None else along)
    extent = values.shape[along]
    middle = values.narrow(along, (extent - 1) // 2, 2 - extent % 2)
    last = values.narrow(along, extent - 1, 1)
    middle = _core.where(_core.isnan(last), last, middle)
    result = middle.mean(along, keepdims=keepdims)
    return result.view((1,) * t.ndim).clone() if keepdims and axis is None else result


class TopkResult(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(
    input: Any, /, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> TopkResult:
    """The ``k`` largest or smallest elements along ``dim``, and their positions. NaN is largest."""
    if (first := _core.sorted_first(input, dim, largest, k)) is not None:
        return tuple.__new__(TopkResult, first)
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
    chosen = argsort(t, along, descending=largest).narrow(along, 0, count).clone()
    return TopkResult(take_along_axis(t, chosen, along), chosen)


def _unique(
    x: Any, with_index: bool, with_inverse: bool, with_counts: bool, equal_nan: bool
) -> Any:
    """``unique`` of single elements."""
    t = _core.operand(x)
    if t.size == 0 or t.ndim == 0 or t.dtype.kind == "c":
        return compute(np.unique, (t,), with_index, with_inverse, with_counts, equal_nan=equal_nan)
    elements = flat(t)
    order = argsort(elements) if with_index or with_inverse else None
    values = sort(elements) if order is None else elements[order]
    is_first = _core.ones(len(values), np.bool)
    _core.not_equal(values[1:], values[:-1], is_first[1:])
    if equal_nan and math.isnan(values[-1]):
        is_first[int(searchsorted(values, values[-1])) + 1 :] = False
    results = [values[is_first]]
    if order is not None and with_index:
        results.append(order[is_first])
    if order is not None and with_inverse:
        inverse = _core.empty(t.shape, np.int64)
        inverse.view(-1)[order] = is_first.cumsum() - 1
        results.append(inverse)
    if with_counts:
        (starts,) = nonzero(is_first)
        counts = _core.concat([starts[1:], [len(values)]])
        results.append(_core.subtract(counts, starts, counts))
    return tuple(results) if len(results) > 1 else results[0]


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
    if axis is None:
        return _unique(x, *flags, equal_nan)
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
    values, first, inverse, counts = _unique(t, True, True, True, equal_nan=False)
    return UniqueAllResult(values, first, inverse.reshape(t.shape), counts)


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs."""
    return UniqueCountsResult(*_unique(x, False, False, True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values, and which of them each element is."""
    t = _core.operand(x)
    values, inverse = _unique(t, False, True, False, equal_nan=False)
    return UniqueInverseResult(values, inverse.reshape(t.shape))


def unique_values(x: Any, /) -> Tensor:
    """The distinct values, sorted. Each NaN is distinct."""
    values: Tensor = _unique(x, False, False, False, equal_nan=False)
    return values


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """True where an element of ``x1`` is among those of ``x2``."""
    t, among = _core.operand(x1), _core.operand(x2)
    # For many elements NumPy is quicker if it can use a table, or one pass for each of few values.
    pays = t.size <= 4096 or (t.dtype.kind == "f" and among.size > 128)
    if not (pays and t.size and among.size and among.dtype == t.dtype and t.dtype.kind in "iuf"):
        return computed(np.isin, (t, among), assume_unique, invert)
    values = sort(among, None)
    nearest = values.take(searchsorted(values, t), mode="clip")
    return nearest != t if invert else nearest == t
