"""Running sums and differences, and the reductions that the extension leaves to NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _core
from .._core import Tensor
from .bridge import Array, computed, numbers

if TYPE_CHECKING:
    from .._core import _DType, _Out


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
    if x.dtype == np.float16 and "dtype" not in options and name in ("sum", "prod", "var", "std"):
        return computed(getattr(np, name), (x.float(),), **options).half()
    return computed(getattr(np, name), (x,), **options)


def _is_plain_spread(x: Tensor, options: dict[str, Any]) -> bool:
    return x.size > 0 and options.keys() <= {"axis", "ddof", "keepdims"}


def cumsum(x: Any, /, axis: int | None = None, dtype: _DType = None, out: _Out = None) -> Tensor:
    """Running sums along an axis, or in C order."""
    return _core.deliver("cumsum", computed(np.cumsum, (x,), axis, dtype=dtype), out)


def cumprod(x: Any, /, axis: int | None = None, dtype: _DType = None, out: _Out = None) -> Tensor:
    """Running products along an axis, or in C order."""
    return _core.deliver("cumprod", computed(np.cumprod, (x,), axis, dtype=dtype), out)


def _cumulative(
    ufunc: np.ufunc, x: Any, axis: int | None, dtype: _DType, include_initial: bool
) -> Tensor:
    def accumulated(a: Array, dtype: _DType) -> Array:
        a = np.atleast_1d(a)
        if axis is None and a.ndim > 1:
            raise ValueError(f"a tensor of shape {a.shape} needs an axis to accumulate along")
        along = normalize_axis_index(axis or 0, a.ndim)
        totals = ufunc.accumulate(a, along, dtype)
        if not include_initial:
            return totals
        shape = (*a.shape[:along], 1, *a.shape[along + 1 :])
        return np.concat([np.full(shape, ufunc.identity, totals.dtype), totals], along)

    return computed(accumulated, (x,), dtype=dtype)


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
    result = _cumulative(np.add, x, axis, dtype, include_initial)
    return _core.deliver("cumulative_sum", result, out)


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
    result = _cumulative(np.multiply, x, axis, dtype, include_initial)
    return _core.deliver("cumulative_prod", result, out)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along an axis, taken ``n`` times over."""
    t = _core.operand(x)
    if prepend is None and append is None:
        return computed(np.diff, (t,), n, axis)
    along = normalize_axis_index(axis, t.ndim)
    edge = (*t.shape[:along], 1, *t.shape[along + 1 :])
    parts = [_core.operand(part) for part in (prepend, t, append) if part is not None]
    whole = _core.concat([part if part.ndim else part.expand(edge) for part in parts], along)
    return computed(np.diff, (whole if n else t,), n, axis)
