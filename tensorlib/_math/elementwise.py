"""Elementwise functions that choose among those of the extension, and whole comparisons."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .. import _core
from .._core import Tensor
from .._dtypes import is_bfloat16
from .bridge import computed, numbers, writable
from .dtypes import finfo, iinfo

if TYPE_CHECKING:
    from .._core import _Out


_REAL = (int, float)
_EXACT_POWERS_OF_TEN = 22
_MODERATE = 1e15  # products of two such numbers fit in a float32
_LIMITS: dict[np.dtype[Any], tuple[float, float]] = {}


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Looking them up takes longer than a small call does."""
    if dtype not in _LIMITS:
        info = iinfo(dtype) if dtype.kind in "iu" else finfo(dtype)
        _LIMITS[dtype] = info.min, info.max
    return _LIMITS[dtype]


def _is_wide_float(dtype: np.dtype[Any]) -> bool:
    """True if it is computed in float32 or float64."""
    return dtype.char in "fd" or is_bfloat16(dtype)


def real(x: Any, /) -> Tensor:
    """A view of the real parts."""
    return _core.asarray(x).real


def imag(x: Any, /) -> Tensor:
    """A view of the imaginary parts."""
    return _core.asarray(x).imag


def clip(
    x: Any,
    /,
    min: Any = None,
    max: Any = None,
    out: _Out = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
    **kwargs: Any,
) -> Tensor:
    """The elements, brought within the bounds that are given. NaN stays NaN."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise TypeError("clip got a bound twice")
    t, low, high = _core.operand(x), a_min if min is None else min, a_max if max is None else max
    if t.dtype.kind in "iu":  # a Python bound may lie past the dtype's range
        least, most = _limits(t.dtype)
        low = None if type(low) is int and low <= least else low
        high = None if type(high) is int and high >= most else high
    if low is None:
        return _core.minimum(t, t if high is None else high, out, **kwargs)
    if high is None:
        return _core.maximum(t, low, out, **kwargs)
    return _core.clip(t, low, high, out, **kwargs)


def round(x: Any, /, decimals: SupportsIndex = 0, out: _Out = None) -> Tensor:
    """The elements rounded to a number of decimals, with ties to even."""
    t = _core.operand(x)
    places = index(decimals)
    if t.dtype.kind in "iu" and places >= 0:
        return _core.positive(t, out)
    if places == 0:
        return _core.rint(t, out)
    if _is_wide_float(t.dtype) and abs(places) <= _EXACT_POWERS_OF_TEN:
        name = "round" if places > 0 else "round_to_tens"
        return _core.apply_formula(name, t.dtype, (t,), (float(10 ** abs(places)),), out)
    return _core.deliver("round", computed(np.round, (t,), decimals), out)


def nan_to_num(
    x: Any, /, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    """NaN and infinities replaced: by default by 0, and by the dtype's largest and lowest."""
    t = _core.operand(x) if copy else writable("nan_to_num", x)
    if _is_wide_float(t.dtype) or t.dtype.char == "e":
        least, most = _limits(t.dtype)
        posinf = most if posinf is None else posinf
        neginf = least if neginf is None else neginf
        if type(nan) in _REAL and type(posinf) in _REAL and type(neginf) in _REAL:
            out = None if copy else t
            return _core.apply_formula("nan_to_num", t.dtype, (t,), (nan, posinf, neginf), out)
    result = computed(np.nan_to_num, (t,), True, nan, posinf, neginf)
    return result if copy else t.copy_(result)


def nan_to_num_method(
    self: Tensor, /, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    """Only PyTorch has the method, and there the first argument is ``nan``."""
    return nan_to_num(self, True, 0.0 if nan is None else nan, posinf, neginf)


def _is_moderate(number: Any) -> bool:
    return type(number) in _REAL and abs(number) < _MODERATE


def _close_in_one_pass(a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> Tensor | None:
    """None unless NumPy would take every step in the same dtype."""
    if type(a) is not Tensor or not (a.dtype.kind in "biu" or _is_wide_float(a.dtype)):
        return None
    dtype = a.dtype if _is_wide_float(a.dtype) else np.dtype(np.float64)
    if _is_moderate(b):
        b, rtol, atol = float(b), 0, atol + rtol * abs(float(b))
    elif type(b) is not Tensor or b.dtype != a.dtype:
        return None
    return _core.apply_formula("isclose", dtype, (a, b), (rtol, atol, bool(equal_nan)), None)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """True where ``abs(a - b) <= atol + rtol * abs(b)``."""
    if _is_moderate(rtol) and _is_moderate(atol):
        result = _close_in_one_pass(a, b, rtol, atol, equal_nan)
        if result is not None:
            return result
    first, second = (x if type(x) in (int, float, complex) else numbers(x) for x in (a, b))
    return _core.adopt(np.isclose(first, second, _core.plain(rtol), _core.plain(atol), equal_nan))


def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """True if ``abs(a - b) <= atol + rtol * abs(b)`` everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """True if the shapes and all the elements are equal."""
    try:
        a, b = _core.operand(a1), _core.operand(a2)
    except TypeError:  # NumPy also compares what no tensor can hold
        return np.array_equal(_core.plain(a1), _core.plain(a2), equal_nan)
    if a.shape != b.shape:
        return False
    same = a == b
    return bool((same | (_core.isnan(a) & _core.isnan(b)) if equal_nan else same).all())
