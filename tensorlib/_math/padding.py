"""pad, whose modes either move elements or compute them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _core
from .._core import Tensor
from .bridge import computed, view

# The modes that only move elements, and their keywords. NumPy computes the others.
_KEYWORDS = {
    "constant": {"constant_values"},
    "edge": set(),
    "empty": set(),
    "reflect": {"reflect_type"},
    "symmetric": {"reflect_type"},
    "wrap": set(),
}


def pad(
    x: Any, /, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> Tensor:
    """A copy with a border. The widths, the modes and their keywords are ``numpy.pad``'s."""
    t = _core.operand(x)
    widths = _widths_by_axis(pad_width, t.ndim) if isinstance(pad_width, dict) else pad_width
    if isinstance(mode, str) and mode in _KEYWORDS:
        if not kwargs:
            return _core.padded(t, widths, mode, 0)
        if kwargs.keys() <= _KEYWORDS[mode] and kwargs.get("reflect_type") != "odd":
            values = kwargs.get("constant_values", 0)
            # As Python numbers, they are refused if the dtype cannot hold them.
            numbers = values if type(values) in (int, float) else view(values).tolist()
            return _core.padded(t, widths, mode, numbers)
    return computed(np.pad, (t,), _pairs(widths, t.ndim) or 0, mode, **kwargs)


def _pairs(widths: Any, ndim: int) -> list[Any]:
    """The widths before and after each axis, from a number, a pair, or one of those for each."""
    array = view(widths)
    try:
        return list(np.full((ndim, 2), array).tolist())
    except ValueError:
        raise ValueError(
            f"pad: pad_width of shape {array.shape} does not give a pair for each of {ndim} axes"
        ) from None


def _widths_by_axis(widths: dict[int, Any], ndim: int) -> Any:
    pairs = [(0, 0)] * ndim
    for axis, width in widths.items():
        [pairs[normalize_axis_index(axis, ndim)]] = _pairs(width, 1)
    return pairs or 0
