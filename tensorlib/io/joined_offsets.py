"""The offsets of a Ragged whose rows are in many files."""

from collections.abc import Sequence

import numpy as np

from .. import _core
from .._core import Tensor, TensorInfo
from . import slices
from .concatenated import Concatenated, about_part
from .slices import Numbers, Picks

_DAMAGED = "the offsets in {tensor} are damaged: "


class _JoinedOffsets(Concatenated):
    """Each file's offsets count on from the values before it. Its last is the next one's first."""

    def __init__(self, infos: Sequence[TensorInfo], totals: Numbers) -> None:
        counts = np.array([info.shape[0] - 1 for info in infos])
        counts[-1] += 1
        used = np.flatnonzero(counts)
        super().__init__([infos[at] for at in used.tolist()], counts[used].tolist())
        self._totals, self._bases = totals[used], (totals.cumsum() - totals)[used]

    def read_slice(self, picks: list[Picks], target: Tensor) -> None:
        if self.is_checked_whole and slices.takes_all(picks, self.shape):
            self.verify()
        self.read_ranges(*slices.as_ranges(picks[0]), target)

    def read_ranges(self, starts: Numbers, lengths: Numbers | int, target: Tensor) -> None:
        parts, starts, lengths = self._split(starts, lengths)
        stored = _core.empty(len(target), "int64")
        self._read_split(parts, starts, lengths, stored)
        offsets, parts = stored.numpy(), parts.repeat(lengths)
        is_outside = (offsets < 0) | (offsets > self._totals[parts])  # so in another file's values
        for at in np.flatnonzero(is_outside)[:1]:
            fault = f"one is {offsets[at]}, and there are {self._totals[parts[at]]} values"
            raise about_part(self._part(parts[at]).info, _DAMAGED + fault)
        offsets += self._bases[parts]
        target[...] = stored


def joined_offsets(offsets: Sequence[TensorInfo], values: Sequence[TensorInfo]) -> TensorInfo:
    """It reads only each file's first and last offset, which must be the ends of its values."""
    totals = np.array([info.shape[0] for info in values], np.int64)
    counts = [info.shape[0] for info in offsets]
    stops, ends = np.cumsum(counts), _core.empty((len(counts), 2), "int64")
    rows = np.stack([stops - counts, stops - 1], axis=1).ravel()
    Concatenated(offsets, counts).read_ranges(rows, 1, ends.view(-1))
    firsts, lasts = ends.numpy().T
    for at in np.flatnonzero((firsts != 0) | (lasts != totals))[:1]:
        fault = f"they run from {firsts[at]} to {lasts[at]}, and there are {totals[at]} values"
        raise about_part(offsets[at], _DAMAGED + fault)
    return _JoinedOffsets(offsets, totals).info()
