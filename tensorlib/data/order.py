"""The order of the rows in one epoch. Any part of it is worked out alone, with no table.

A sequence gives a row for each position: in order, shuffled, or in shuffled blocks. To mix blocks
or to sort by length, the rows are then rearranged within pools of consecutive positions.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _core
from ..io.slices import Numbers

Shuffle = bool | Literal["blocks"]

_STRIDES_TRIED = 128


class Pool(NamedTuple):
    """Positions whose rows are rearranged among themselves.

    It has one lane for each of the ranks that it was made for, so that no two of them read the
    same blocks. The lanes take its positions in turn, as the ranks do.
    """

    start: int
    stop: int
    lanes: int
    batch_size: int


class Share(NamedTuple):
    """Rows in the order in which they are best read, and the order in which to hand them out."""

    rows: Numbers
    order: Numbers


class Order(NamedTuple):
    rows: int
    shuffle: Shuffle
    key: str
    block_size: int
    lengths_of: Callable[[Numbers], Any] | None  # to sort by

    def sequence(self, positions: range) -> Numbers:
        if self.shuffle is True:
            return _permuted(self.rows, self.key, positions)
        numbers = np.arange(positions.start, positions.stop, positions.step)
        return self._in_blocks(numbers) if self.shuffle and positions else numbers

    def lane(self, pool: Pool, number: int) -> Share:
        size, longer = divmod(pool.stop - pool.start, pool.lanes)
        start = pool.start + number * size + min(number, longer)
        rows = self.sequence(range(start, start + size + (number < longer)))
        if self.shuffle == "blocks":
            order = _permuted(len(rows), f"{self.key} lane {start}", range(len(rows)))
        else:
            order = np.arange(len(rows))
        if self.lengths_of:
            self._group(order, np.asarray(self.lengths_of(rows)), pool)
        return Share(rows, order)

    def _group(self, order: Numbers, lengths: Numbers, pool: Pool) -> None:
        """A last, short batch stays out of it, or ``drop_last`` would drop the longest rows."""
        count = len(order) // pool.batch_size
        full = order[: count * pool.batch_size]
        groups = full[np.argsort(lengths[full], kind="stable")].reshape(count, pool.batch_size)
        if self.shuffle:  # alike in all lanes, so that no rank waits for one with longer rows
            groups = groups[_permuted(count, f"{self.key} groups {pool.start}", range(count))]
        full[:] = groups.ravel()

    def _in_blocks(self, positions: Numbers) -> Numbers:
        """Each block lies a fixed stride from the one before, round and round the data."""
        size = self.block_size
        count = -(-self.rows // size)
        first, *strides = _permuted(count, self.key, range(min(count, _STRIDES_TRIED))).tolist()
        stride = min([*strides, 1], key=lambda stride: _unevenness(stride, count))
        missing = count * size - self.rows  # from the last block
        after_last = ((count - 1 - first) * pow(stride, -1, count) % count + 1) * size - missing
        slots, within = np.divmod(positions + missing * (positions >= after_last), size)
        least = int(slots[0])
        blocks = [(first + slot * stride) % count for slot in range(least, int(slots[-1]) + 1)]
        rows: Numbers = np.multiply(blocks, size)[slots - least] + within
        return rows


def _permuted(size: int, key: str, positions: range) -> Numbers:
    return _core.permuted(size, key, positions.start, positions.step, len(positions)).numpy()


def _unevenness(stride: int, count: int) -> float:
    """Any run of steps covers the circle evenly if stride / count has a small continued fraction.

    The golden ratio is the best case. So each pool takes its share from every part of the data.
    """
    total = 0
    while stride:
        total += count // stride
        count, stride = stride, count % stride
    return total if count == 1 else math.inf  # or some blocks would never come
