"""Running sums, differences, counts, and the reductions that the extension leaves to NumPy."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _core
from .._core import Tensor
from .._dtypes import is_bfloat16
from .bridge import Array, computed, numbers, positions
from .dtypes import isdtype, result_type
from .searching import middle_mean

if TYPE_CHECKING:
    from .._core import _DType, _Out, _Shape


def reduce(x: Tensor, name: str, options: dict[str, Any]) -> Tensor:
    if "correction" in options:
        options["ddof"] = options.get("ddof") or options["correction"]
        del options["correction"]
    if name in ("var", "std") and x.dtype.kind == "c" and _is_plain_spread(x, options):
        wide = {**options, "dtype": np.float64}
        variance = x.real.var(**wide) + x.imag.var(**wide)
        return (_core.sqrt(variance) if name == "std" else variance).to(x.real.dtype)
    for key in ("initial", "where", "mean"):
        if isinstance(options.get(key), Tensor):
            options[key] = numbers(options[key])
    if isinstance(options.get("axis"), list):
        options["axis"] = tuple(options["axis"])
    function = getattr(np, name)
    if name not in ("sum", "mean", "var", "std"):
        return computed(function, (x,), **options)
    # NumPy adds in the result's dtype, and row after row. A wide one keeps that accurate.
    dtype = _core.dtype(options.get("dtype", x.dtype))
    if isdtype(dtype, ("bool", "integral")) or (x.dtype.kind == "c" and dtype.kind != "c"):
        return computed(function, (x,), **options)
    options["dtype"] = np.complex128 if dtype.kind == "c" else np.float64
    result = computed(function, (x.to(dtype),), **options)
    if name in ("var", "std") and dtype.kind == "c":
        return result.real.astype(np.finfo(dtype).dtype)
    return result.to(dtype)


def _is_plain_spread(x: Tensor, options: dict[str, Any]) -> bool:
    return x.size > 0 and options.keys() <= {"axis", "ddof", "keepdims"}


def _running(
    name: str,
    ufunc: np.ufunc,
    x: Any,
    axis: int | None,
    dtype: _DType,
    out: _Out,
    include_initial: bool = False,
) -> Tensor:
    """As in a reduction, a wider out also widens the arithmetic, and any cast to it is allowed."""
    t = _core.operand(x)
    target = out if out is not None and isinstance(out, Tensor | np.ndarray) else None
    if target is not None and dtype is None and not isdtype(target.dtype, ("bool", "integral")):
        dtype = result_type(t, target)
    result = _core.scan(t, ufunc is np.multiply, axis, dtype, include_initial)
    if result is None:
        result = computed(partial(_accumulated, ufunc, axis, include_initial), (t,), dtype=dtype)
    if out is None:
        return result
    return _core.deliver(name, result if target is None else result.to(target.dtype), out)


def cumsum(x: Any, /, axis: int | None = None, dtype: _DType = None, out: _Out = None) -> Tensor:
    """Running sums along an axis, or in C order."""
    return _running("cumsum", np.add, x, axis, dtype, out)


def cumprod(x: Any, /, axis: int | None = None, dtype: _DType = None, out: _Out = None) -> Tensor:
    """Running products along an axis, or in C order."""
    return _running("cumprod", np.multiply, x, axis, dtype, out)


def _vector_unless_axis(x: Any, axis: int | None) -> Tensor:
    t = _core.operand(x)
    if axis is None and t.ndim > 1:
        raise ValueError(f"a tensor of shape {t.shape} needs an axis to accumulate along")
    return t


def _accumulated(
    ufunc: np.ufunc, axis: int | None, include_initial: bool, a: Array, dtype: _DType
) -> Array:
    a = a.ravel() if axis is None else np.atleast_1d(a)
    along = 0 if axis is None else axis
    totals = a.cumsum(along, dtype) if ufunc is np.add else a.cumprod(along, dtype)
    if not include_initial:
        return totals
    shape = list(a.shape)
    shape[along] = 1
    return np.concat([np.full(shape, ufunc.identity, totals.dtype), totals], along)


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: _DType = None,
    out: _Out = None,
    include_initial: bool = False,
) -> Tensor:
    """Running sums along an axis, which a vector need not name. They may start with a 0."""
    t = _vector_unless_axis(x, axis)
    return _running("cumulative_sum", np.add, t, axis, dtype, out, include_initial)


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: _DType = None,
    out: _Out = None,
    include_initial: bool = False,
) -> Tensor:
    """Running products along an axis, which a vector need not name. They may start with a 1."""
    t = _vector_unless_axis(x, axis)
    return _running("cumulative_prod", np.multiply, t, axis, dtype, out, include_initial)


def _differences(t: Tensor, n: int, axis: int) -> Tensor:
    if type(n) is not int or n < 1 or t.ndim == 0:
        return computed(np.diff, (t,), n, axis)
    if n > 1 and is_bfloat16(t.dtype):  # which is rounded once
        return _differences(t.float(), n, axis).bfloat16()
    before = (slice(None),) * normalize_axis_index(axis, t.ndim)
    later, earlier = (*before, slice(1, None)), (*before, slice(-1))
    subtract = _core.not_equal if t.dtype.kind == "b" else _core.subtract
    for _ in range(n):
        t = subtract(t[later], t[earlier])
    return t


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along an axis, taken ``n`` times over."""
    t = _core.operand(x)
    if prepend is None and append is None:
        return _differences(t, n, axis)
    along = normalize_axis_index(axis, t.ndim)
    edge = (*t.shape[:along], 1, *t.shape[along + 1 :])
    parts = [_core.operand(part) for part in (prepend, t, append) if part is not None]
    whole = _core.concat([part if part.ndim else part.expand(edge) for part in parts], along)
    return _differences(whole if n else t, n, axis)


def median(
    x: Any,
    /,
    axis: _Shape | None = None,
    out: _Out = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Tensor:
    """The middle element, or the mean of the middle two. ``x`` is never overwritten."""
    return _core.deliver("median", middle_mean(x, axis, keepdims), out)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights."""
    is_plain = weights is None and type(minlength) is int and 0 <= minlength < 2**63
    if is_plain and (counts := _core.count_places(x, minlength)) is not None:
        return counts
    bins = positions(x)
    if bins.dtype == np.int64 and bins.size and bins.item(bins.argmax()) == 2**63 - 1:
        raise ValueError("bincount: a value is too large to count up to")  # NumPy would overflow
    return _core.adopt(np.bincount(bins, None if weights is None else numbers(weights), minlength))
