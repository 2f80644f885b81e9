"""batches: epochs of shuffled rows, one gather for each batch."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from operator import index
from typing import Any, NamedTuple, SupportsIndex

from .. import _core
from .._core import Tensor
from .._seeds import generator_or_default
from .._threads import map_ahead
from ..io.frameworks import Framework, convert_ragged, converter
from . import states
from .members import Gather, Member, lengths_of
from .order import Shuffle
from .sampler import Place, Sampler, Settings, Stretch, at_least
from .structure import Build, take_apart

# Gathering less than this from memory takes no longer than handing it to another thread.
_WORTH_PREFETCHING_BYTES = 1 << 20

# For shuffle="blocks". A disk reads blocks of this size about as fast as it reads in order.
_BLOCK_BYTES, _BUFFER_BYTES = 512 << 10, 64 << 20
_LEAST_BLOCKS = 1024  # so that small data mixes on many ranks too
_LEAST_ROW_BYTES = 128  # since a row's number takes memory as well

_BATCHES_SORTED_TOGETHER = 64  # more would save little padding, and make batches less random


class _Steps(NamedTuple):
    sources: list[tuple[Gather, Tensor]]  # each member's gather, and the indices of all the steps
    cuts: list[slice]
    places: list[Any]


def batches(
    data: Any,
    batch_size: SupportsIndex,
    *,
    shuffle: Shuffle = False,
    seed: SupportsIndex | None = None,
    drop_last: bool = False,
    prefetch: SupportsIndex = 2,
    shard: tuple[SupportsIndex, SupportsIndex] | None = None,
    framework: Framework = None,
    dtype: Any = None,
    pad: Any = None,
    by_length: bool = False,
    block_size: SupportsIndex | None = None,
    buffer_size: SupportsIndex | None = None,
) -> "Batches":
    """Batches of rows of a tensor, array, Ragged or open file, or of a tuple or dict of them.

    Each pass over the result is a new epoch. ``shard=(rank, world_size)`` gives each process its
    share of every epoch, in the same number of batches. Up to ``prefetch`` batches are made in the
    background. A batch is never overwritten. ``framework`` gives NumPy arrays or PyTorch tensors,
    without a copy.

    ``dtype`` casts, and ``pad`` makes ragged rows dense. Each is one value, or a tree of them.
    ``by_length`` puts rows of like length together. ``shuffle="blocks"`` reads runs of
    ``block_size`` rows, and mixes ``buffer_size`` rows at a time.
    """
    members, build = take_apart(data, dtype, pad)
    rank, world_size = (0, 1) if shard is None else map(index, shard)
    if not 0 <= rank < world_size:
        raise ValueError(f"shard is (rank, world_size) with 0 <= rank < world_size, not {shard}")
    if isinstance(shuffle, str) and shuffle != "blocks":
        raise ValueError(f"shuffle is True, False or 'blocks', not {shuffle!r}")
    shuffle = "blocks" if isinstance(shuffle, str) else bool(shuffle)
    given = {
        "seed": seed if shuffle else None,
        "block_size": block_size,
        "buffer_size": buffer_size,
    }
    if seed is None:  # the shards must agree on the order, and only a fixed seed can make them
        seed = generator_or_default(None).integers(2**63) if shuffle and world_size == 1 else 0
    size = at_least(1, "batch_size", batch_size)
    settings = Settings(
        len(members[0]),
        size,
        world_size,
        shuffle,
        at_least(0, "seed", seed) if shuffle else 0,
        bool(drop_last),
        bool(by_length),
        _block_size(block_size, members, shuffle),
        _buffer_size(buffer_size, members, shuffle, size if by_length else 0),
    )
    sampler = Sampler(settings, rank, lengths_of(members) if by_length else None)
    defaults = [name for name, value in given.items() if value is None]
    ahead = at_least(0, "prefetch", prefetch)
    return Batches(members, build, sampler, defaults, ahead, framework)


def _row_bytes(members: list[Member]) -> int:
    return sum(member.nbytes for member in members) // max(len(members[0]), 1)


def _block_size(given: SupportsIndex | None, members: list[Member], shuffle: Shuffle) -> int:
    if shuffle != "blocks":
        if given is not None:
            raise ValueError("block_size is only for shuffle='blocks'")
        return 0
    if given is not None:
        return min(at_least(1, "block_size", given), max(len(members[0]), 1))
    fitting = _BLOCK_BYTES // max(_row_bytes(members), _LEAST_ROW_BYTES)
    return max(min(fitting, len(members[0]) // _LEAST_BLOCKS), 1)


def _buffer_size(
    given: SupportsIndex | None, members: list[Member], shuffle: Shuffle, sorted_batch: int
) -> int:
    if given is not None:
        if shuffle != "blocks" and not sorted_batch:
            raise ValueError("buffer_size is only for shuffle='blocks' or by_length=True")
        return at_least(1, "buffer_size", given)
    if shuffle == "blocks":
        return max(_BUFFER_BYTES // max(_row_bytes(members), _LEAST_ROW_BYTES), 1)
    return _BATCHES_SORTED_TOGETHER * sorted_batch


def _ahead(
    function: Callable[[Any], Any], items: Iterable[Any], count: int
) -> Generator[Any, None, None]:
    if count:
        yield from map_ahead(function, items, threads=1, ahead=count)
    else:
        yield from map(function, items)


def _each_step(steps: _Steps) -> Iterator[_Steps]:
    for cut, place in zip(steps.cuts, steps.places, strict=True):
        yield _Steps(steps.sources, [cut], [place])


class Batches:
    """What ``batches`` returns: it has a length, and each pass over it is the next epoch."""

    batch_sampler = None  # Lightning reads it from every loader that has a sampler

    def __init__(
        self,
        members: list[Member],
        build: Build,
        sampler: Sampler,
        defaults: list[str],
        prefetch: int,
        framework: Framework,
    ) -> None:
        self._members, self._build, self._sampler = members, build, sampler
        self._defaults, self._converters = defaults, []
        if convert := converter(framework):
            for_ragged = partial(convert_ragged, framework=framework)
            self._converters = [for_ragged if m.gives_ragged else convert for m in members]
        settings, is_stored = sampler.settings, any(member.is_stored for member in members)
        self._is_buffered = is_stored and settings.shuffle == "blocks"
        if not all(member.is_thread_safe for member in members):
            prefetch = 0
        is_large = _row_bytes(members) * settings.batch_size >= _WORTH_PREFETCHING_BYTES
        self._pools_ahead = min(prefetch, 1) if is_stored and settings.buffer_size else 0
        # Batches that were made ahead from a buffer would keep a third buffer in memory.
        self._batches_ahead = prefetch if (is_stored or is_large) and not self._is_buffered else 0

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._sampler.epoch_from(Place(0)))

    @property
    def sampler(self) -> Sampler:
        """Has ``set_epoch``, where Lightning and loops written for a DataLoader look for it."""
        return self._sampler

    @property
    def epoch(self) -> int:
        """The number of the epoch that is under way, or else of the next one."""
        return self._sampler.place.epoch

    def set_epoch(self, epoch: SupportsIndex) -> None:
        """Make the next pass the epoch with this number, counting from 0."""
        self._sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. It is the same on every rank."""
        return states.state_of(self._sampler.settings, self._sampler.place, self._members)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next pass go on from there. ``strict=False`` accepts other data."""
        settings, place = states.resumed(state_dict, self._sampler.settings, self._defaults)
        if strict:
            states.check_data(state_dict, self._members)
        self._sampler.settings = settings
        self._sampler.go_to(place)

    def __iter__(self) -> Iterator[Any]:
        # A pass begins at its first batch: Lightning makes the iterator before it sets the epoch.
        sampler, epoch = self._sampler, self._sampler.begin_pass()
        stretches = _ahead(self._prepare, epoch, self._pools_ahead)
        if self._batches_ahead:
            steps = chain.from_iterable(map(_each_step, stretches))
            made = _ahead(lambda step: list(self._make(step)), steps, self._batches_ahead)
        else:
            made = _ahead(self._make, stretches, 0)
        try:
            for batch, sampler.reached in chain.from_iterable(made):
                yield batch
        except Exception:
            # Or its traceback would keep the thread. A finally clause could swallow Ctrl-C.
            stretches.close()
            raise
        sampler.end_pass()

    def _prepare(self, stretch: Stretch) -> _Steps:
        rows, order = stretch.share()
        in_buffer, in_data = _core.from_numpy(order), _core.from_numpy(rows[order])
        sources = [
            (member.buffered(rows).gather, in_buffer)
            if self._is_buffered and member.is_stored
            else (member.gather, in_data)
            for member in self._members
        ]
        return _Steps(sources, stretch.cuts, stretch.places)

    def _make(self, steps: _Steps) -> Iterator[tuple[Any, Any]]:
        """Iterators of builtins, since a small batch takes less time than a few Python calls."""
        columns = [map(gather, map(rows.__getitem__, steps.cuts)) for gather, rows in steps.sources]
        converted = map(map, self._converters, columns) if self._converters else iter(columns)
        return zip(self._build(converted), steps.places, strict=False)
