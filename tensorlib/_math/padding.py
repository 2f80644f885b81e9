"""pad: one copy into the middle of a new tensor, and then its borders, axis by axis."""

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
    widths = _widths(pad_width, t.ndim)
    is_ours = isinstance(mode, str) and mode in _KEYWORDS and kwargs.keys() <= _KEYWORDS[mode]
    if not is_ours or kwargs.get("reflect_type") == "odd":
        return computed(np.pad, (t,), widths or 0, mode, **kwargs)
    values = _pairs("constant_values", kwargs.get("constant_values", 0), t.ndim)
    shape, middle = [], []
    for axis, (extent, (before, after)) in enumerate(zip(t.shape, widths, strict=True)):
        if extent == 0 and before + after and mode not in ("constant", "empty"):
            raise ValueError(f"pad: mode {mode!r} cannot extend axis {axis}, which is empty")
        shape.append(before + extent + after)
        middle.append(slice(before, before + extent))
    result = _core.empty(shape, t.dtype)
    result[tuple(middle)] = t
    if mode == "empty" or result.size == 0:
        return result
    for axis, (before, after) in enumerate(widths):
        # The borders of earlier axes are filled by now, and give the corners.
        lines = result[(slice(None),) * (axis + 1) + tuple(middle[axis + 1 :])].swapaxes(0, axis)
        end = len(lines) - after
        if mode == "constant":
            lines[:before], lines[end:] = values[axis]
        else:
            _extend(lines[before:], end - before, mode)
            _extend(lines[:end].flip(0), end - before, mode)
    return result


def _pairs(name: str, given: Any, ndim: int) -> list[Any]:
    """What goes before and after each axis, from a number, a pair, or one of those for each."""
    if type(given) in (int, float):
        return [(given, given)] * ndim
    array = view(given)
    try:
        return list(np.full((ndim, 2), array).tolist())
    except ValueError:
        raise ValueError(
            f"pad: {name} of shape {array.shape} does not give a pair for each of {ndim} axes"
        ) from None


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, dict):
        pairs = [(0, 0)] * ndim
        for axis, width in pad_width.items():
            [pairs[normalize_axis_index(axis, ndim)]] = _widths(width, 1)
        return pairs
    if type(pad_width) is not int and view(pad_width).dtype.kind not in "iu":
        raise TypeError(f"pad: pad_width must be integers, not {view(pad_width).dtype}")
    pairs = _pairs("pad_width", pad_width, ndim)
    if any(before < 0 or after < 0 for before, after in pairs):
        raise ValueError(f"pad: widths cannot be negative, but they are {pairs}")
    return pairs


def _extend(lines: Tensor, filled: int, mode: object) -> None:
    """Fills the rest of axis 0 from its first ``filled`` slices."""
    if mode == "edge" or filled == 1:
        lines[filled:] = lines[filled - 1]
        return
    while filled < len(lines):  # a border may be wider than what it repeats
        source = lines[: filled - 1] if mode == "reflect" else lines[:filled]
        part = (source if mode == "wrap" else source.flip(0))[: len(lines) - filled]
        lines[filled : filled + len(part)] = part
        filled += len(part)
