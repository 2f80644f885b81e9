"""Functions that repeat or shift elements. Most are one copy of a view."""

from __future__ import annotations

from itertools import product
from math import prod
from operator import index
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _core
from .._core import Tensor
from .bridge import flat, positions

if TYPE_CHECKING:
    from collections.abc import Sequence

# Below this many elements, the time goes to the call and not to the copy.
_TINY = 256
# From this many elements on, a gather repays the making of its index.
_WORTH_A_GATHER = 4096
_HALF_A_PAGE = 2048


def _suits_the_loop(t: Tensor, run: int, count: int) -> bool:
    """Whether the copy loop is quick to write each ``run`` elements ``count`` times in a row."""
    if t.size < _TINY or count < 2:
        return True
    return not 4 < count < 64 if run == 1 else run * t.itemsize > 64


def tile(x: Any, /, reps: int | Sequence[int]) -> Tensor:
    """The whole tensor repeated along each axis."""
    t, given = _core.operand(x), _core.plain(reps)
    counts = [index(count) for count in given] if np.iterable(given) else [index(given)]
    if counts and min(counts) < 0:
        raise ValueError(f"tile: counts cannot be negative, but they are {counts}")
    extents = (1,) * (len(counts) - t.ndim) + t.shape
    counts = [1] * (len(extents) - len(counts)) + counts
    shape, source, target = [], [], []
    run = times = 1
    for count, extent in zip(counts, extents, strict=True):
        shape.append(count * extent)
        if count != 1:  # axes of extent 1 are left out, so that 64 are enough
            source.append(1)
            target.append(count)
            run, times = 1, count
        if extent != 1:
            source.append(extent)
            target.append(extent)
            run *= extent
    if run < t.size and not _suits_the_loop(t, run, times):
        return _core.adopt(np.tile(t.numpy(), counts))
    result = _core.empty(shape, t.dtype)
    if result.size:
        result.view(target).copy_(t.view(source))
    return result


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each element repeated along an axis, or in C order: all as often, or each its own count."""
    t = _core.operand(x)
    if axis is None or t.ndim == 0:
        t = flat(t)
    along = normalize_axis_index(0 if axis is None else axis, t.ndim)
    before, extent, after = t.shape[:along], t.shape[along], t.shape[along + 1 :]
    if type(repeats) is not int:
        repeats = positions(repeats)
        if repeats.shape in ((), (1,)) and repeats.dtype.kind in "iu":
            repeats = repeats.item()
    run = prod(after)
    if type(repeats) is int:
        if repeats < 0:
            raise ValueError(f"repeat: a count cannot be negative, but it is {repeats}")
        if t.ndim < 64 and _suits_the_loop(t, run, repeats):
            copies = t.unsqueeze(along + 1).expand(*before, extent, repeats, *after).clone()
            return copies.view(*before, extent * repeats, *after)
    is_numpy_quick = run == 1 and type(repeats) is int
    if not is_numpy_quick and t.size >= max(_WORTH_A_GATHER, 8 * extent):
        return t.take(np.arange(extent).repeat(repeats), along)
    return _core.adopt(t.numpy().repeat(repeats, along))


def _shifts(shift: Any, axis: Any, ndim: int) -> dict[int, int]:
    """The whole shift of each axis that is named."""
    if type(shift) is int and type(axis) is int:
        return {normalize_axis_index(axis, ndim): shift}
    pairs = np.broadcast(_core.plain(shift), normalize_axis_tuple(axis, ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("roll: shift and axis must be numbers, or flat sequences of them")
    totals: dict[int, int] = {}
    for step, along in pairs:
        totals[along] = totals.get(along, 0) + int(step)
    return totals


def roll(x: Any, /, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """The elements moved round along some axes, or in C order."""
    t = _core.operand(x)
    # Large tensors start on a page. On AMD cores memcpy is 8 times slower when its target lies
    # just after its source within a page, as it would for a small shift.
    margin = _HALF_A_PAGE // t.itemsize if t.nbytes > 16 * _HALF_A_PAGE else 0
    result = target = _core.empty(margin + t.size, t.dtype)[margin:].view(t.shape)
    if axis is None:
        t, target, axis = flat(t), result.ravel(), 0
    moves = [[(slice(None), slice(None))]] * t.ndim  # for each axis, where its parts go from and to
    for along, total in _shifts(shift, axis, t.ndim).items():
        if t.size and (step := total % t.shape[along]):
            moves[along] = [(slice(-step), slice(step, None)), (slice(-step, None), slice(step))]
    for block in product(*moves):
        target[tuple([to for _, to in block])] = t[tuple([start for start, _ in block])]
    return result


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
