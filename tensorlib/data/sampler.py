"""Cuts an epoch into steps, and gives one rank its batch of each.

Position p of the epoch's order goes to rank p % world_size. After any step the ranks together have
had exactly the positions before some point, so any other number of ranks can go on from there.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from operator import index
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from ..io.slices import Numbers
from .order import Order, Pool, Share, Shuffle

_ROWS_AT_ONCE = 1 << 14  # whose numbers are worked out together, where there are no pools


class Settings(NamedTuple):
    """All that the order of an epoch depends on."""

    rows: int
    batch_size: int
    world_size: int
    shuffle: Shuffle
    seed: int
    drop_last: bool
    by_length: bool
    block_size: int
    buffer_size: int  # the rows in a lane of a pool. 0 if there are no pools


class Place(NamedTuple):
    """How far the ranks have come. A pool that they have begun stays as it was made."""

    epoch: int
    position: int = 0
    pool: Pool | None = None


class Stretch(NamedTuple):
    """One rank's part of some steps. Each takes a slice of the order, and ends at a place."""

    share: Callable[[], Share]  # it may read lengths from a file, so the loader chooses the thread
    cuts: list[slice]
    places: list[tuple[int, int, Pool | None]]


def at_least(least: int, name: str, value: SupportsIndex) -> int:
    if index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return index(value)


class Sampler:
    """The loader keeps ``reached`` at the place after the last batch that it has handed out."""

    def __init__(
        self, settings: Settings, rank: int, lengths_of: Callable[[Numbers], Any] | None
    ) -> None:
        self.settings, self._rank, self._lengths_of = settings, rank, lengths_of
        self.go_to(Place(0))

    @property
    def place(self) -> Place:
        epoch, position, pool = self.reached
        return Place(epoch, position, pool if pool and position < pool.stop else None)

    def go_to(self, place: Place) -> None:
        self._next_pass = place
        self.reached: tuple[int, int, Pool | None] = place

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Make the next pass the epoch with this number. One that is being resumed still is."""
        number = at_least(0, "epoch", epoch)
        self.go_to(self._next_pass if number == self._next_pass.epoch else Place(number))

    def begin_pass(self) -> "Epoch":
        start = self.reached = self._next_pass
        self._next_pass = Place(start.epoch + 1)
        return self.epoch_from(start)

    def end_pass(self) -> None:
        self.reached = self._next_pass

    def epoch_from(self, start: Place) -> "Epoch":
        s = self.settings
        order = Order(
            s.rows, s.shuffle, f"{s.seed:x} {start.epoch}", s.block_size, self._lengths_of
        )
        return Epoch(s, self._rank, order, start)


class Epoch:
    """The steps that are left from one place on. Its length is their number."""

    def __init__(self, settings: Settings, rank: int, order: Order, start: Place) -> None:
        self._settings, self._rank, self._order, self._start = settings, rank, order, start
        self._step_rows = settings.batch_size * settings.world_size
        full, rest = divmod(settings.rows - start.position, self._step_rows)
        self._count = full + (rest > 0 and not settings.drop_last)
        # If some ranks would have no row for their last batch, the step before leaves them one.
        is_uneven = self._count > full > 0 and rest < settings.world_size
        self._evened_step = full if is_uneven and settings.batch_size > 1 else None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Stretch]:
        first, pool = 0, self._start.pool
        while first < self._count:
            if self._settings.buffer_size:
                pool = pool or self._new_pool(first)
                stop = bisect_left(range(self._count), pool.stop, first + 1, key=self._position)
            else:
                stop = min(first + -(-_ROWS_AT_ONCE // self._settings.batch_size), self._count)
            evenly = range(self._position(first), self._position(stop), self._step_rows)
            ends = [*evenly[: stop - first - 1], self._position(stop - 1), self._position(stop)]
            places = list(zip(repeat(self._start.epoch), ends[1:], repeat(pool)))
            yield Stretch(partial(self._share, first, stop, pool), self._cuts(ends), places)
            first, pool = stop, None

    def _position(self, step: int) -> int:
        """Where a step begins."""
        if step == self._evened_step:
            return self._settings.rows - self._settings.world_size
        return min(self._start.position + step * self._step_rows, self._settings.rows)

    def _ours(self, start: int, stop: int) -> range:
        ranks = self._settings.world_size
        return range(start + (self._rank - start) % ranks, stop, ranks)

    def _cuts(self, ends: list[int]) -> list[slice]:
        """Our batch of each step, among our rows of them all. ``ends`` begins with their start."""
        ranks, ours = self._settings.world_size, self._ours(ends[0], 0).start
        cuts = [-((ours - end) // ranks) for end in ends[:-1]]
        return list(map(slice, cuts, [*cuts[1:], None]))

    def _new_pool(self, step: int) -> Pool:
        """The pools that are left get equal sizes, since a small one would mix badly."""
        s, left = self._settings, self._count - step
        pools = -(-left // max(s.buffer_size // s.batch_size, 1))
        stop = s.rows if pools == 1 else self._position(step + left // pools)
        return Pool(self._position(step), stop, s.world_size, s.batch_size)

    def _share(self, first: int, stop: int, pool: Pool | None) -> Share:
        share = self._rows_at(self._ours(self._position(first), self._position(stop)), pool)
        if stop < self._count or not self._needs_repeat():
            return share
        position = self._rank % self._settings.rows
        row = self._order.sequence(range(position, position + 1))
        return Share(np.append(share.rows, row), np.append(share.order, len(share.rows)))

    def _rows_at(self, positions: range, pool: Pool | None) -> Share:
        if pool is None:
            return Share(self._order.sequence(positions), np.arange(len(positions)))
        inside = range(positions.start, min(positions.stop, pool.stop), positions.step)
        if pool.lanes == positions.step and inside == positions:
            skipped, number = divmod(positions.start - pool.start, pool.lanes)
            rows, order = self._order.lane(pool, number)
            return Share(rows, order[skipped : skipped + len(positions)])
        # The pool was made for other ranks, so ours are in many lanes, and may run past its end.
        places, numbers = np.divmod(np.array(inside, np.int64) - pool.start, pool.lanes)
        wanted = np.concatenate([places, self._order.sequence(positions[len(inside) :])])
        for number in np.unique(numbers).tolist():
            rows, order = self._order.lane(pool, number)
            within = np.flatnonzero(numbers == number)
            wanted[within] = rows[order[places[within]]]
        return Share(*np.unique(wanted, return_inverse=True))

    def _needs_repeat(self) -> bool:
        """Training cannot use an empty batch, and with these settings every epoch may have one."""
        s, last = self._settings, self._ours(*map(self._position, (self._count - 1, self._count)))
        return bool(s.shuffle) and not last and (s.batch_size == 1 or s.rows < s.world_size)
