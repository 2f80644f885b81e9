"""Stored tensors that are made of others: shards side by side, or one that is cast when read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from .. import _core
from .._core import FormatError, Table, Tensor, TensorInfo
from .sources import Source


class Part(NamedTuple):
    offsets: tuple[int, ...]  # of its first element, within the whole
    info: TensorInfo

    @property
    def box(self) -> tuple[Any, ...]:
        return *(
            slice(at, at + n) for at, n in zip(self.offsets, self.info.shape, strict=True)
        ), ...


class Joined(Source):
    """What such a tensor's row has for a source. It has no bytes of its own."""

    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Part], nbytes: int) -> None:
        super().__init__(None, 0, nbytes, parts[0].info.source.name)
        if any(info.table is None for _, info in parts):
            table = table_of([info for _, info in parts])
            parts = [Part(offsets, table[table.numbers[info]]) for offsets, info in parts]
        self.parts = parts

    def has_changed(self) -> bool:
        return any(source.has_changed() for source in {info.source for _, info in self.parts})

    def __reduce__(self) -> tuple[Any, ...]:
        return Joined, (self.parts, self.size)


def join(dtype: Any, shape: Sequence[int], parts: Sequence[Part]) -> TensorInfo:
    """The parts, of which there is at least one, must cover the shape exactly."""
    return TensorInfo(Joined(parts, _core.stored_nbytes(dtype, shape)), 0, dtype, shape)


def cast(info: TensorInfo, dtype: Any) -> TensorInfo:
    """A row of a table of its own."""
    return JoinedTable([join(dtype, info.shape, [Part((0,) * len(info.shape), info)])])[0]


def table_of(infos: Sequence[TensorInfo]) -> Table:
    has_joined = Joined in map(type, map(attrgetter("source"), infos))
    return (JoinedTable if has_joined else Table)(infos)


class JoinedTable(Table):
    """Some of its rows are joined. Each part is read straight into its place in the target."""

    def read(self, numbers: list[int] | None, /) -> list[Tensor]:
        tensors = [_core.empty(info.shape, info.dtype) for info in self._infos(numbers)]
        self.read_into(numbers, tensors)
        return tensors

    def read_into(self, numbers: list[int] | None, targets: Iterable[Tensor], /) -> None:
        plain = []
        for info, target in zip(self._infos(numbers), targets, strict=True):
            if type(info.source) is not Joined:
                plain.append((info.number, target))
                continue
            for table, parts in _by_table(info.source):
                with part_of(info, table):
                    table.read_into([p.info.number for p in parts], [target[p.box] for p in parts])
        super().read_into([number for number, _ in plain], [target for _, target in plain])

    def verify(self, numbers: list[int] | None, /) -> None:
        infos = self._infos(numbers)
        super().verify([info.number for info in infos if type(info.source) is not Joined])
        for info in infos:
            for table, parts in _by_table(info.source) if type(info.source) is Joined else ():
                with part_of(info, table):
                    table.verify([part.info.number for part in parts])

    def map(self, numbers: list[int] | None, /) -> list[Tensor | None]:
        infos = self._infos(numbers)
        plain = [info.number for info in infos if type(info.source) is not Joined]
        mapped = dict(zip(plain, super().map(plain), strict=True))
        return [mapped.get(info.number) for info in infos]

    def _infos(self, numbers: list[int] | None) -> list[TensorInfo]:
        return list(self) if numbers is None else [self[number] for number in numbers]


def _by_table(source: Joined) -> Iterator[tuple[Table, list[Part]]]:
    return ((t, list(parts)) for t, parts in groupby(source.parts, lambda part: part.info.table))


@contextmanager
def part_of(whole: TensorInfo, table: Table) -> Iterator[None]:
    """Puts damage to a row of ``table`` down to the whole, and names the file that it is in."""
    try:
        yield
    except FormatError as error:
        if not hasattr(error, "row"):
            raise
        renamed: Any = FormatError(f"{table[error.row].source.label}{error}")
        renamed.row = whole.number
        raise renamed from None
