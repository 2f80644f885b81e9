"""Turns a part of a stored tensor into equal runs of bytes for the engine, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Tensor
from .entries import Entry

# The most that is read beyond the result at one time, and the most runs planned at one time.
_STAGING_BYTES = 16 << 20
_MAX_RUNS = 1 << 17

Picks = range | np.ndarray[Any, Any]  # the positions taken along one axis

# Fills a contiguous target with one run from each start, counted from the tensor's first element.
RunReader = Callable[[np.ndarray[Any, Any], Tensor], None]


def fill(read: RunReader, entry: Entry, picks: list[Picks], target: Tensor) -> None:
    """``target`` has an axis for each of the entry's, and is not empty."""
    if entry.strides is None:
        strides = contiguous_strides(entry.shape, entry.dtype.itemsize)
    else:
        order = outermost_first(entry.strides)
        strides = [entry.strides[axis] for axis in order]
        picks, target = [picks[axis] for axis in order], target.permute(order)
    _fill(read, entry, strides, picks, target)


def contiguous_strides(shape: tuple[int, ...], itemsize: int) -> list[int]:
    return [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def outermost_first(strides: tuple[int, ...]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _fill(
    read: RunReader, entry: Entry, strides: list[int], picks: list[Picks], target: Tensor
) -> None:
    plan = _plan(entry, strides, picks)
    runs = math.prod(target.shape[: plan.outer])
    is_direct = plan.is_exact and target.is_contiguous()
    if runs > _MAX_RUNS or (not is_direct and runs * plan.span > _STAGING_BYTES):
        # Where file and target disagree on the order of axes, square tiles suit them both.
        longest = max(target.shape) if entry.strides else 2
        axis = next(axis for axis, extent in enumerate(target.shape) if extent >= longest)
        middle = target.shape[axis] // 2
        for half in (slice(middle), slice(middle, None)):
            part = [along[half] if i == axis else along for i, along in enumerate(picks)]
            _fill(read, entry, strides, part, target[(*[slice(None)] * axis, half)])
        return

    starts = np.array([plan.lowest])
    for along, stride in zip(picks[: plan.outer], strides, strict=False):
        positions = (
            np.arange(along.start, along.stop, along.step) if type(along) is range else along
        )
        starts = (starts[:, None] + np.multiply(positions, stride)).ravel()
    if is_direct:
        read(starts, target)
        return
    itemsize = entry.dtype.itemsize
    staged = _core.empty(*target.shape[: plan.outer], plan.span // itemsize, dtype=entry.dtype)
    read(starts, staged)
    steps = (*staged.stride()[:-1], *(step // itemsize for step in plan.steps))
    target.copy_(staged.as_strided(target.shape, steps, plan.first // itemsize))


class _Plan(NamedTuple):
    """One run of bytes is read for each position of the first ``outer`` axes."""

    outer: int
    lowest: int  # where a run starts, from the outer position
    span: int  # its length
    first: int  # where in it the first element taken is
    steps: list[int]  # and the steps to the others, along each inner axis
    is_exact: bool  # a run is just those elements, in order


def _plan(entry: Entry, strides: list[int], picks: list[Picks]) -> _Plan:
    """A run takes in axes from the last one on, until a gap in it could hold a whole block."""
    outer, span, lowest, first, is_exact = len(picks), entry.dtype.itemsize, 0, 0, True
    steps: list[int] = []
    while outer and isinstance(along := picks[outer - 1], range):
        stride = strides[outer - 1]
        step = along.step * stride if len(along) > 1 else span
        if abs(step) - span >= entry.block_size:
            break
        is_exact &= step == span
        lowest += min(along[0], along[-1]) * stride
        first += max(along[0] - along[-1], 0) * stride
        span += (len(along) - 1) * abs(step)
        steps.insert(0, step)
        outer -= 1
    return _Plan(outer, lowest, span, first, steps, is_exact)
