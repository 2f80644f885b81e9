"""batches: epochs of shuffled rows, one gather for each batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import index
from typing import Any, SupportsIndex

import numpy as np

from . import _core
from ._core import Tensor
from ._random import generator_or_default, randperm
from ._threads import map_ahead
from .io.lazy import LazyTensor
from .io.loading import Framework, converter
from .io.reader import Reader

# Gathering less than this from memory takes no longer than handing it to another thread.
_WORTH_PREFETCHING_BYTES = 1 << 20

_Member = Tensor | LazyTensor
_Build = Callable[[Iterator[Any]], Any]  # puts one value for each member into the data's structure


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

    Each pass over the result is a new epoch. ``shard=(rank, world_size)`` gives each process an
    equal share of every epoch. Up to ``prefetch`` batches are made in the background. A batch is
    never overwritten. ``framework`` gives NumPy arrays or PyTorch tensors, without a copy.
    """
    members: dict[str, _Member] = {}
    build = _structure(data.root if isinstance(data, Reader) else data, "data", members)
    rank, world_size = (0, 1) if shard is None else map(index, shard)
    if not 0 <= rank < world_size:
        raise ValueError(f"shard is (rank, world_size) with 0 <= rank < world_size, not {shard}")
    if seed is None:  # the shards must agree on the order, and only a fixed seed can make them
        seed = generator_or_default(None).integers(2**63) if shuffle and world_size == 1 else 0
    order = _Order(
        _common_length(members),
        _at_least(0, "seed", seed) if shuffle else None,
        rank,
        world_size,
        bool(drop_last),
    )
    return Batches(
        list(members.values()),
        build,
        order,
        _at_least(1, "batch_size", batch_size),
        _at_least(0, "prefetch", prefetch),
        converter(framework),
    )


def _at_least(least: int, name: str, value: SupportsIndex) -> int:
    if index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return index(value)


def _structure(data: Any, path: str, members: dict[str, _Member]) -> _Build:
    """Adds the members of ``data``, under their paths."""
    if isinstance(data, Mapping):
        parts = {key: _structure(part, f"{path}[{key!r}]", members) for key, part in data.items()}
        return lambda values: {key: build(values) for key, build in parts.items()}
    if isinstance(data, tuple) or _is_lazy_tuple(data):
        builds = [_structure(part, f"{path}[{i}]", members) for i, part in enumerate(data)]
        make = getattr(type(data), "_make", tuple)
        return lambda values: make([build(values) for build in builds])
    if isinstance(data, list) and path == "data":
        raise TypeError(
            "batches: a list could be rows or members. Pass asarray(data) or tuple(data)"
        )
    try:
        # The view keeps its shape if the user resizes the tensor.
        members[path] = data if isinstance(data, LazyTensor) else _core.operand(data)[...]
    except TypeError as error:
        raise TypeError(f"batches: {path} is not a tensor: {error}") from None
    return next


def _is_lazy_tuple(data: Any) -> bool:
    return isinstance(data, Sequence) and isinstance(next(iter(data), None), LazyTensor)


def _common_length(members: dict[str, _Member]) -> int:
    if not members:
        raise ValueError("batches: data holds no tensor")
    for path, member in members.items():
        if member.ndim == 0:
            raise ValueError(f"batches: {path} is 0-d, so it has no rows")
    (first, length), *others = ((path, len(member)) for path, member in members.items())
    for path, rows in others:
        if rows != length:
            raise ValueError(f"batches: {path} has {rows} rows, but {first} has {length}")
    return length


class _Order:
    """Which rows one shard sees in an epoch."""

    def __init__(
        self, rows: int, seed: int | None, rank: int, world_size: int, drop_last: bool
    ) -> None:
        self._rows, self._seed, self._rank, self._world_size = rows, seed, rank, world_size
        self.drop_last = drop_last
        self.length = rows // world_size if drop_last else -(-rows // world_size)

    def of_epoch(self, epoch: int) -> Callable[[int, int], Any]:
        """A function that gives the row numbers from one position of the shard to another."""
        rows, rank, step = self._rows, self._rank, self._world_size
        shuffled = None
        if self._seed is not None:
            shuffled = randperm(rows, generator=np.random.default_rng([epoch, self._seed]))

        def between(start: int, stop: int) -> Any:
            first, last = rank + start * step, rank + (min(stop, self.length) - 1) * step
            if shuffled is not None and last < rows:
                return shuffled[first : last + 1 : step]
            places = np.arange(first, last + 1, step)
            if last >= rows:  # a short shard goes round to the start
                places %= rows
            return places if shuffled is None else shuffled[places]

        return between


class Batches:
    """What ``batches`` returns: it has a length, and each pass over it is the next epoch."""

    def __init__(
        self,
        members: list[_Member],
        build: _Build,
        order: _Order,
        batch_size: int,
        prefetch: int,
        convert: Callable[[Tensor], Any] | None,
    ) -> None:
        self._members, self._build, self._order = members, build, order
        self._batch_size, self._convert = batch_size, convert
        self._epoch = 0
        nbytes = sum(member.nbytes // max(len(member), 1) for member in members) * batch_size
        reads_files = any(isinstance(member, LazyTensor) for member in members)
        self._prefetch = prefetch if reads_files or nbytes >= _WORTH_PREFETCHING_BYTES else 0

    def __len__(self) -> int:
        whole, rest = divmod(self._order.length, self._batch_size)
        return whole + (rest > 0 and not self._order.drop_last)

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Make the next pass the epoch with this number, counting from 0."""
        self._epoch = _at_least(0, "epoch", epoch)

    def __iter__(self) -> Iterator[Any]:
        between = self._order.of_epoch(self._epoch)
        self._epoch += 1

        def batch(number: int) -> Any:
            rows = between(number * self._batch_size, (number + 1) * self._batch_size)
            values = (member[rows] for member in self._members)
            return self._build(map(self._convert, values) if self._convert else values)

        if self._prefetch:
            return map_ahead(batch, range(len(self)), threads=1, ahead=self._prefetch)
        return (batch(number) for number in range(len(self)))
