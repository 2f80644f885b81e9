"""batches: epochs of shuffled rows, one gather for each batch."""

from collections.abc import Callable, Iterator
from operator import index
from typing import Any, SupportsIndex

import numpy as np

from ._core import Tensor
from ._members import Build, ForeignArray, Member, take_apart
from ._random import randperm
from ._seeds import generator_or_default, new_generator
from ._threads import map_ahead
from .io.frameworks import Framework, converter

# Gathering less than this from memory takes no longer than handing it to another thread.
_WORTH_PREFETCHING_BYTES = 1 << 20


def batches(
    data: Any,
    batch_size: SupportsIndex,
    *,
    shuffle: bool = False,
    seed: SupportsIndex | None = None,
    drop_last: bool = False,
    prefetch: SupportsIndex = 2,
    shard: tuple[SupportsIndex, SupportsIndex] | None = None,
    framework: Framework = None,
) -> "Batches":
    """Batches of rows of a tensor, array or LazyTensor, or of a tuple or dict of them.

    Each pass over the result is a new epoch. ``shard=(rank, world_size)`` gives each process its
    share of every epoch, in the same number of batches. Up to ``prefetch`` batches are made in the
    background. A batch is never overwritten. ``framework`` gives NumPy arrays or PyTorch tensors,
    without a copy.
    """
    members, build = take_apart(data)
    rank, world_size = (0, 1) if shard is None else map(index, shard)
    if not 0 <= rank < world_size:
        raise ValueError(f"shard is (rank, world_size) with 0 <= rank < world_size, not {shard}")
    if seed is None:  # the shards must agree on the order, and only a fixed seed can make them
        seed = generator_or_default(None).integers(2**63) if shuffle and world_size == 1 else 0
    sampler = _Sampler(
        members[0].shape[0],
        _at_least(1, "batch_size", batch_size),
        _at_least(0, "seed", seed) if shuffle else None,
        rank,
        world_size,
        bool(drop_last),
    )
    ahead = _at_least(0, "prefetch", prefetch)
    if not _can_prefetch(members, index(batch_size)):
        ahead = 0
    return Batches(members, build, sampler, ahead, converter(framework))


def _at_least(least: int, name: str, value: SupportsIndex) -> int:
    if index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return index(value)


def _can_prefetch(members: list[Member], batch_size: int) -> bool:
    if any(isinstance(member, ForeignArray) for member in members):
        return False  # nothing says that two threads may use it at once
    tensors = [member for member in members if isinstance(member, Tensor)]
    nbytes = sum(t.nbytes // max(len(t), 1) for t in tensors) * batch_size
    return len(tensors) < len(members) or nbytes >= _WORTH_PREFETCHING_BYTES


class _Sampler:
    """Which rows are in each of one rank's batches. The ranks take turns along one order."""

    def __init__(
        self,
        rows: int,
        batch_size: int,
        seed: int | None,
        rank: int,
        world_size: int,
        drop_last: bool,
    ) -> None:
        self._rows, self._batch_size, self._seed = rows, batch_size, seed
        self._rank, self._world_size = rank, world_size
        self._epoch = 0
        whole, rest = divmod(rows, batch_size * world_size)
        self.batch_count = whole + (rest > 0 and not drop_last)
        self._share = min(len(range(rank, rows, world_size)), self.batch_count * batch_size)
        if seed is not None:  # training cannot use an empty batch, so it repeats a row instead
            self._share = max(self._share, self.batch_count)

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Make the next pass the epoch with this number, counting from 0."""
        self._epoch = _at_least(0, "epoch", epoch)

    def next_epoch(self) -> Callable[[int], Any]:
        """A function that gives the row numbers of each batch."""
        rows, rank, step = self._rows, self._rank, self._world_size
        shuffled = None
        if self._seed is not None:
            shuffled = randperm(rows, generator=new_generator([self._epoch, self._seed]))
        self._epoch += 1
        size, share, final = self._batch_size, self._share, self.batch_count - 1
        # A share that has no row left for its last batch takes one from the batch before.
        final_start = min(final * size, share - 1 if share > final else share)

        def rows_of(number: int) -> Any:
            start, stop = number * size, (number + 1) * size
            if stop > final_start:
                start, stop = (final_start, share) if number == final else (start, final_start)
            first, last = rank + start * step, rank + (stop - 1) * step
            if shuffled is None:
                return np.arange(first, last + 1, step)
            return shuffled[first : last + 1 : step] if last < rows else shuffled[[last % rows]]

        return rows_of


class Batches:
    """What ``batches`` returns: it has a length, and each pass over it is the next epoch."""

    batch_sampler = None  # Lightning reads it from every loader that has a sampler

    def __init__(
        self,
        members: list[Member],
        build: Build,
        sampler: _Sampler,
        prefetch: int,
        convert: Callable[[Tensor], Any] | None,
    ) -> None:
        self._members, self._build, self._sampler = members, build, sampler
        self._prefetch, self._convert = prefetch, convert

    def __len__(self) -> int:
        return self._sampler.batch_count

    @property
    def sampler(self) -> _Sampler:
        """Has ``set_epoch``, where Lightning and loops written for a DataLoader look for it."""
        return self._sampler

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Make the next pass the epoch with this number, counting from 0."""
        self._sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        # A pass begins at its first batch: Lightning makes the iterator before it sets the epoch.
        rows_of = self._sampler.next_epoch()

        def batch(number: int) -> Any:
            rows = rows_of(number)
            values = (member[rows] for member in self._members)
            return self._build(map(self._convert, values) if self._convert else values)

        if self._prefetch:
            yield from map_ahead(batch, range(len(self)), threads=1, ahead=self._prefetch)
        else:
            yield from map(batch, range(len(self)))
