"""Stored tensors that are made of others: shards side by side, or one that is cast when read."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

from .. import _core
from .._core import FormatError, Table, Tensor, TensorInfo
from .sources import Source

Box = tuple[tuple[int, ...], tuple[int, ...]]  # offsets and a shape


class Part(NamedTuple):
    offsets: tuple[int, ...]  # of its first element, within the whole
    info: TensorInfo

    @property
    def box(self) -> tuple[Any, ...]:
        return *(
            slice(at, at + n) for at, n in zip(self.offsets, self.info.shape, strict=True)
        ), ...


class Composite(Source):
    """What such a tensor's row has for a source. It has no bytes of its own."""

    __slots__ = ()


class Joined(Composite):
    """Boxes that cover the tensor."""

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
        labels = [info.source.label for _, info in self.parts]
        return _rejoined, (self.parts, self.size, labels)


class Derived(Composite):
    """Has its own way to find its elements. Each read notices by itself if a file has changed."""

    is_checked_whole = False

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        super().__init__(None, 0, _core.stored_nbytes(dtype, shape))
        self.dtype, self.shape = dtype, shape

    def info(self) -> TensorInfo:
        return TensorInfo(self, 0, self.dtype, self.shape)

    def read_slice(self, picks: list[Any], target: Tensor) -> None:
        """As ``slices.read_slice``."""
        raise NotImplementedError

    def read_ranges(self, starts: Any, lengths: Any, target: Tensor) -> None:
        """As ``slices.read_ranges``."""
        raise NotImplementedError

    def verify(self) -> None:
        raise NotImplementedError


def is_checked_whole(info: TensorInfo) -> bool:
    """Whether it has a checksum that reading in parts cannot check."""
    if isinstance(info.source, Derived):
        return info.source.is_checked_whole
    if type(info.source) is Joined:
        return any(is_checked_whole(part.info) for part in info.source.parts)
    return info.block_size is None and (info.checksum is not None or info.codec is not None)


def _rejoined(parts: Sequence[Part], nbytes: int, labels: list[str]) -> Joined:
    for (_, info), label in zip(parts, labels, strict=True):
        info.source.label = label
    return Joined(parts, nbytes)


def join(dtype: Any, shape: Sequence[int], parts: Sequence[Part]) -> TensorInfo:
    """Raises FormatError unless the parts, of which there is at least one, cover it exactly."""
    nbytes = _core.stored_nbytes(dtype, shape)
    boxes = [(offsets, info.shape) for offsets, info in parts]
    check_cover(tuple(shape), boxes, lambda number: parts[number].info.source.name)
    return TensorInfo(Joined(parts, nbytes), 0, dtype, shape)


def check_cover(shape: tuple[int, ...], boxes: Sequence[Box], file: Callable[[int], str]) -> None:
    """Each element must be in exactly one box. ``file`` names a box's file, by its number."""
    whole = (0,) * len(shape), shape
    if list(boxes) == [whole]:
        return

    def describe(number: int) -> str:
        return f"of shape {boxes[number][1]} at {boxes[number][0]} in {file(number)}"

    for number, (offsets, extents) in enumerate(boxes):
        if not len(offsets) == len(extents) == len(shape) or not all(
            0 <= at <= n - extent for at, extent, n in zip(offsets, extents, shape, strict=True)
        ):
            raise FormatError(f"its part {describe(number)} lies outside its shape {shape}")
    if 0 in shape or (element := _miscovered(whole, boxes)) is None:
        return
    holders = [number for number, box in enumerate(boxes) if _holds(box, element)]
    if not holders:
        raise FormatError(f"its parts leave a gap: none has element {element} of shape {shape}")
    raise FormatError(f"its parts overlap: one {describe(holders[0])}, one {describe(holders[1])}")


def _miscovered(whole: Box, boxes: Sequence[Box]) -> tuple[int, ...] | None:
    """An element that is in no box, or in several.

    Comparing all pairs would take too long. So each position on each axis moves to a random place,
    and the volumes are then added up. Those of a wrong cover match by a chance of about 2**-60.
    """
    moved: dict[tuple[int, int], int] = defaultdict(lambda: int.from_bytes(os.urandom(8)))
    signed, ndim = [(-1, whole), *((1, box) for box in boxes)], len(whole[1])
    element: tuple[int, ...] = ()
    for axis in range(ndim):  # find the first cross section that is wrong, and go on within that
        changes: dict[int, int] = defaultdict(int)
        for sign, (offsets, shape) in signed:
            area = sign * math.prod(
                moved[later, offsets[later] + shape[later]] - moved[later, offsets[later]]
                for later in range(axis + 1, ndim)
            )
            changes[offsets[axis]] += area
            changes[offsets[axis] + shape[axis]] -= area
        if not any(changes.values()):
            return None
        element += (min(position for position, change in changes.items() if change),)
        signed = [(sign, box) for sign, box in signed if _holds(box, element)]
    return element


def _holds(box: Box, element: tuple[int, ...]) -> bool:
    """``element`` may give only the first axes."""
    return all(at <= i < at + n for at, n, i in zip(*box, element, strict=False))


def cast(info: TensorInfo, dtype: Any) -> TensorInfo:
    """A row of a table of its own."""
    return JoinedTable([join(dtype, info.shape, [Part((0,) * len(info.shape), info)])])[0]


def table_of(infos: Sequence[TensorInfo]) -> Table:
    kinds = set(map(type, map(attrgetter("source"), infos)))  # no Python code for each
    return (JoinedTable if any(issubclass(kind, Composite) for kind in kinds) else Table)(infos)


class JoinedTable(Table):
    """Some of its rows are joined. Each part is read straight into its place in the target."""

    def read(self, numbers: list[int] | None, /) -> list[Tensor]:
        tensors = [_core.empty(info.shape, info.dtype) for info in self._infos(numbers)]
        self.read_into(numbers, tensors)
        return tensors

    def read_into(self, numbers: list[int] | None, targets: Iterable[Tensor], /) -> None:
        infos, targets = self._infos(numbers), list(targets)
        plain = []
        for info, target in zip(infos, targets, strict=True):
            if not isinstance(info.source, Composite):
                plain.append((info.number, target))
            elif target.shape != info.shape:
                raise ValueError("a target does not fit its tensor")
            elif isinstance(info.source, Derived) and target.size:
                with about_row(info.number):
                    info.source.read_slice([*map(range, info.shape)], target)
        for table, parts in _parts_by_table(infos).items():
            rows = [part.info.number for _, part in parts]
            with parts_of(table, {part.info.number: infos[at] for at, part in parts}):
                table.read_into(rows, [targets[at][part.box] for at, part in parts])
        super().read_into([number for number, _ in plain], [target for _, target in plain])

    def verify(self, numbers: list[int] | None, /) -> None:
        infos = self._infos(numbers)
        super().verify([info.number for info in infos if not isinstance(info.source, Composite)])
        for info in infos:
            if isinstance(info.source, Derived):
                with about_row(info.number):
                    info.source.verify()
        for table, parts in _parts_by_table(infos).items():
            wholes = {part.info.number: infos[at] for at, part in parts}
            with parts_of(table, wholes):
                table.verify(list(wholes))

    def map(self, numbers: list[int] | None, map_file: Any = None, /) -> list[Tensor | None]:
        infos = self._infos(numbers)
        plain = [info.number for info in infos if not isinstance(info.source, Composite)]
        mapped = dict(zip(plain, super().map(plain, map_file), strict=True))
        return [mapped.get(info.number) for info in infos]

    def _infos(self, numbers: list[int] | None) -> list[TensorInfo]:
        return list(self) if numbers is None else [self[number] for number in numbers]


def _parts_by_table(infos: list[TensorInfo]) -> dict[Table, list[tuple[int, Part]]]:
    """Each part comes with the place of its whole in ``infos``."""
    tables = defaultdict(list)
    for at, info in enumerate(infos):
        if type(info.source) is Joined:
            for part in info.source.parts:
                tables[part.info.table].append((at, part))
    return tables


@contextmanager
def parts_of(table: Table, wholes: dict[int, TensorInfo]) -> Iterator[None]:
    """Puts damage to a row of ``table`` down to its whole, and names the file that it is in."""
    try:
        yield
    except FormatError as error:
        if not hasattr(error, "row"):
            raise
        renamed: Any = FormatError(f"{table[error.row].source.label}{error}")
        renamed.row = wholes[error.row].number
        raise renamed from None


@contextmanager
def about_row(number: int) -> Iterator[None]:
    """Puts damage to a row of any table down to this one."""
    try:
        yield
    except FormatError as error:
        if hasattr(error, "row"):
            error.row = number
        raise
