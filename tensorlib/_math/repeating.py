"""Functions that repeat or shift elements."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _core
from .._core import Tensor
from .bridge import flat

if TYPE_CHECKING:
    from collections.abc import Sequence


def tile(x: Any, /, reps: int | Sequence[int]) -> Tensor:
    """The whole tensor repeated along each axis."""
    counts: Any = reps if type(reps) in (int, tuple) else _core.plain(reps)
    is_sequence = type(counts) is not int and np.iterable(counts)
    return _core.tiled(x, tuple(map(index, counts)) if is_sequence else index(counts))


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each element repeated along an axis, or in C order: all as often, or each its own count."""
    t = _core.operand(x)
    if axis is None or t.ndim == 0:
        t = flat(t)
    return _core.repeated(t, repeats, 0 if axis is None else index(axis))


def _shifted(t: Tensor, shift: Any, axis: Any) -> Tensor:
    if type(shift) is int and type(axis) is int:
        return _core.rolled(t, (shift,), (axis,))
    are_paired = type(shift) is type(axis) is tuple and len(shift) == len(axis)
    if are_paired and set(map(type, shift + axis)) == {int}:
        return _core.rolled(t, shift, axis)
    axes = normalize_axis_tuple(axis, t.ndim, allow_duplicate=True)
    broadcast = np.broadcast(_core.plain(shift), axes)
    if broadcast.ndim > 1:
        raise ValueError("roll: shift and axis must be numbers, or flat sequences of them")
    pairs = [(int(step), int(along)) for step, along in broadcast]
    return _core.rolled(t, tuple(step for step, _ in pairs), tuple(along for _, along in pairs))


def roll(x: Any, /, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """The elements moved round along some axes, or in C order."""
    t = _core.operand(x)
    return _shifted(flat(t), shift, 0).view(t.shape) if axis is None else _shifted(t, shift, axis)


def meshgrid(
    *arrays: Any, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Tensor, ...]:
    """A grid of coordinates for each of the vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [flat(x) if copy else _core.asarray(x).reshape(-1) for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple([vectors[axis].size for axis in axes])
    grids = []
    for vector, axis in zip(vectors, axes, strict=True):
        grid = vector.view((1,) * axis + (vector.size,) + (1,) * (len(axes) - axis - 1))
        if not sparse and grid.shape != shape:
            grid = grid.expand(shape)
        grids.append(grid.clone() if copy else grid)
    return tuple(grids)
