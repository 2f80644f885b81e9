"""Sliding windows along the first axis of a lazy tensor."""

from typing import Any, Protocol

import numpy as np

from .. import _core
from .._core import Tensor
from . import slices
from .joined import Derived
from .slices import Numbers, Picks

# Overlapping windows are cut out of one read of their rows, if there are this many in a range.
_WORTH_SHARING = 16
_WORTH_SKIPPING = 16  # rows, between those that an index takes of a window


class Rows(Protocol):
    """What is needed of a LazyTensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def _fill(self, target: Tensor, picks: list[Picks]) -> None: ...
    def _fill_ranges(self, target: Tensor, starts: Numbers, lengths: Numbers | int) -> None: ...
    def _verify(self) -> None: ...
    def _is_checked_whole(self) -> bool: ...


class Windows(Derived):
    """Window ``i`` is rows ``i * step`` to ``i * step + length`` of the base, along a last axis."""

    def __init__(self, base: Rows, length: int, step: int) -> None:
        count = (base.shape[0] - length) // step + 1
        super().__init__(base.dtype, (count, *base.shape[1:], length))
        self._base, self._length, self._step = base, length, min(step, base.shape[0] + 1)
        self.is_checked_whole = base._is_checked_whole()

    def verify(self) -> None:
        self._base._verify()

    def read_slice(self, picks: list[Picks], target: Tensor) -> None:
        windows, *middle, within = picks
        if slices.takes_all(picks[1:], self.shape[1:]) and target.is_contiguous():
            self.read_ranges(*slices.as_ranges(windows), target)
            return
        starts = slices.as_numbers(windows) * self._step
        is_dense = isinstance(within, range) and abs(within.step) <= _WORTH_SKIPPING
        if is_dense and slices.takes_all(middle, self.shape[1:-1]):
            first, last = sorted((within[0], within[-1]))
            length, step = last + 1 - first, within[1] - within[0] if first < last else 1
            rows = self._read(starts + first, length, len(starts) * length, target)
            target[...] = rows.unfold(0, length, length)[..., ::step]
        else:
            numbers = (starts[:, None] + slices.as_numbers(within)).ravel()
            rows = _core.empty((len(numbers), *map(len, middle)), target.dtype)
            self._base._fill(rows, [numbers, *middle])
            target[...] = rows.unfold(0, len(within), len(within))

    def read_ranges(self, starts: Numbers, lengths: Numbers | int, target: Tensor) -> None:
        length, step = self._length, self._step
        if step < length and len(target) >= _WORTH_SHARING * len(starts):
            self._read_overlapping(starts, np.broadcast_to(lengths, starts.shape), target)
            return
        if step != length and len(target) > len(starts):  # or else each range is one of rows
            starts, lengths = slices.rows_in(starts, np.broadcast_to(lengths, starts.shape)), 1
        if target.ndim == 2:
            self._base._fill_ranges(target.view(-1), starts * step, lengths * length)
        else:
            rows = self._read(starts * step, lengths * length, len(target) * length, target)
            target[...] = rows.unfold(0, length, length)

    def _read_overlapping(self, starts: Numbers, counts: Numbers, target: Tensor) -> None:
        extents = (counts - 1) * self._step + self._length
        rows = self._read(starts * self._step, extents, int(extents.sum()), target)
        row = window = 0
        for count, extent in zip(counts.tolist(), extents.tolist(), strict=True):
            windows = rows[row : row + extent].unfold(0, self._length, self._step)
            target[window : window + count] = windows
            row, window = row + extent, window + count

    def _read(self, starts: Numbers, lengths: Numbers | int, count: int, like: Tensor) -> Tensor:
        rows = _core.empty((count, *self._base.shape[1:]), like.dtype)
        self._base._fill_ranges(rows, starts, lengths)
        return rows
