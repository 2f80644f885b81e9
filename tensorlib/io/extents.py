"""The engine's side for other formats: reads, maps and verifies the tensors that they describe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import reduce
from operator import attrgetter, xor
from typing import Any

import numpy as np

from .. import _core
from .._core import FormatError, Tensor
from .._threads import batched, ordered_map
from . import deflate, runs, sources
from .entries import Entry
from .stored import Extent, Medium, Stored

_PAGE = 4096
_BLOCK = 256 << 10
_WINDOW = 4 << 20
_TASK_BYTES = 1 << 20
_KEPT_INFLATED = 4

# A tensor and where it goes: a contiguous target, or nowhere if it is only to be verified.
Request = tuple[Stored, Tensor | None]
_Range = tuple[int, int, Tensor | None, int]


def describe(stored: Stored) -> Entry:
    extent, size = stored.extent, stored.nbytes
    is_deflated = extent.deflated is not None
    in_file = size if extent.deflated is None else extent.deflated
    return Entry(
        stored.number, stored.dtype, stored.shape, size, in_file, _PAGE, is_deflated, stored.strides
    )


class Extents:
    """Remembers, for one file, the sums of blocks, and the last few extents that were inflated."""

    def __init__(self) -> None:
        self._block_sums: dict[Extent, list[int]] = {}
        self._inflated: dict[Extent, Extent] = {}

    def read(self, requests: list[Request]) -> None:
        """Verifies each of the tensors, where there is a checksum."""
        by_extent: dict[Extent, list[Request]] = defaultdict(list)
        for request in requests:
            by_extent[request[0].extent].append(request)
        plain, deflated = {}, []
        for extent, group in by_extent.items():
            if extent.deflated is None:
                group.sort(key=lambda request: request[0].offset)
                plain[extent] = group
            elif len(group) > 1 or group[0][0].strides is not None or _is_a_part(extent, group):
                self._read_through_copy(extent, group)
            else:
                deflated.append((group[0], extent.nbytes))
        self._read_plain(plain)
        for _ in ordered_map(self._inflate_each, batched(deflated, _TASK_BYTES)):
            pass
        for stored, target in requests:
            if target is not None and stored.needs_conversion:
                _convert(stored, target)

    def read_part(self, stored: Stored, picks: list[runs.Picks], target: Tensor) -> None:
        """Verifies nothing, unless the extent is deflated."""
        _read_runs(self._plain(stored), stored, picks, target)
        if stored.needs_conversion:
            _convert(stored, target)

    def _read_plain(self, groups: dict[Extent, list[Request]]) -> None:
        by_medium: dict[Medium, list[Extent]] = defaultdict(list)
        for extent in sorted(groups, key=attrgetter("offset")):
            by_medium[extent.medium].append(extent)
        for medium, extents in by_medium.items():
            ranges: list[_Range] = []
            checks = []
            for extent in extents:
                first, (begin, end, crc) = len(ranges), self._to_sum(extent, groups[extent])
                ranges += _ranges(extent, groups[extent], begin, end)
                if crc is not None:
                    checks.append((extent, crc, first, len(ranges)))
            sums = medium.entries.read_ranges(ranges)
            for extent, crc, first, last in checks:
                _require_sum(sums[first:last], crc, groups[extent][0][0])
        for extent, group in groups.items():
            if strided := [(s, t) for s, t in group if s.strides is not None and t is not None]:
                _read_strided(extent, strided)

    def _to_sum(self, extent: Extent, group: list[Request]) -> tuple[int, int, int | None]:
        """From where to where, and what that must add up to.

        A file has one checksum for each extent. So that reading its small views one by one does not
        take a pass over all of it each, the first pass keeps what each block adds.
        """
        start, end = extent.offset, extent.offset + extent.nbytes
        if extent.crc32 is None:
            return end, end, None
        if not _is_a_part(extent, group):
            return start, end, extent.crc32
        sums = self._block_sums.get(extent)
        if sums is None:
            starts = range(start, end, _BLOCK)
            sums = extent.medium.entries.read_ranges(
                [(at, min(at + _BLOCK, end), None, end) for at in starts]
            )
            _require_sum(sums, extent.crc32, group[0][0])
            self._block_sums[extent] = sums
        low, high = _hull(group)
        first, last = low // _BLOCK, -(-high // _BLOCK)
        return (
            start + first * _BLOCK,
            min(start + last * _BLOCK, end),
            reduce(xor, sums[first:last], 0),
        )

    def _read_through_copy(self, extent: Extent, group: list[Request]) -> None:
        wanted = [request for request in group if request[1] is not None]
        if _is_a_part(extent, group):
            self._read_plain({self._plain(group[0][0]): wanted})
        elif wanted:
            self._read_plain({self._inflate(wanted[0][0]): wanted})
        else:
            self._inflate_each(group[:1])

    def _inflate_each(self, requests: list[Request]) -> None:
        for stored, target in requests:
            flat = _core.empty(0, "uint8") if target is None else target.view(-1).view("uint8")
            at = -stored.offset
            for piece in self._pieces(stored):
                begin, end = max(at, 0), min(at + len(piece), flat.size)
                if begin < end:
                    flat[begin:end] = _core.frombuffer(piece, "uint8", end - begin, begin - at)
                at += len(piece)

    def _pieces(self, stored: Stored) -> Iterator[bytes]:
        try:
            yield from deflate.pieces(stored.extent, "{tensor}")
        except FormatError as error:
            raise _blame(error, stored) from None

    def _plain(self, stored: Stored) -> Extent:
        """The tensor's extent; or if that is deflated, a copy that can be read by position."""
        extent = stored.extent
        if extent.deflated is None:
            return extent
        return self._inflated.get(extent) or self._inflate(stored)

    def _inflate(self, stored: Stored) -> Extent:
        with ExitStack() as cleanup:
            source = sources.lasting(sources.gather(self._pieces(stored), cleanup))
        plain = Extent(Medium(source), 0, stored.extent.nbytes)
        # A new dict each time, so that other threads never see one change.
        self._inflated = dict([*self._inflated.items(), (stored.extent, plain)][-_KEPT_INFLATED:])
        return plain


def _hull(group: list[Request]) -> tuple[int, int]:
    return min(s.offset for s, _ in group), max(s.offset + s.span for s, _ in group)


def _is_a_part(extent: Extent, group: list[Request]) -> bool:
    """True if the tensors lie in under half of a large extent."""
    if extent.nbytes <= 2 * _BLOCK:
        return False
    low, high = _hull(group)
    return 2 * (high - low) < extent.nbytes


def _require_sum(parts: list[int], crc: int, stored: Stored) -> None:
    if reduce(xor, parts, 0) != crc:
        raise _blame(deflate.mismatch(stored.extent, "{tensor}"), stored)


def map_all(tensors: Iterable[Stored]) -> dict[int, Tensor]:
    """By number, those that can be used as they lie, and would share memory with no other."""
    by_medium: dict[Medium, list[Stored]] = defaultdict(list)
    for stored in tensors:
        if stored.extent.deflated is not None:
            raise ValueError("cannot map a compressed member. Load it without mmap, or use open()")
        if _can_map(stored):
            by_medium[stored.extent.medium].append(stored)
    mapped = {}
    for medium, candidates in by_medium.items():
        chosen, ranges, end = [], [], 0
        for stored in sorted(candidates, key=lambda s: (_position(s), -s.nbytes)):
            if _position(stored) >= end:
                end = _position(stored) + stored.span
                chosen.append(stored)
                ranges.append(
                    (end - stored.span, stored.dtype, stored.span // stored.dtype.itemsize)
                )
        for stored, flat in zip(chosen, medium.entries.map_ranges(ranges), strict=True):
            mapped[stored.number] = (
                flat.resize_(stored.shape)
                if stored.strides is None
                else flat.as_strided(stored.shape, _in_elements(stored, stored.strides))
            )
    return mapped


def _position(stored: Stored) -> int:
    return stored.extent.offset + stored.offset


def _in_elements(stored: Stored, strides: Iterable[int]) -> list[int]:
    return [stride // stored.dtype.itemsize for stride in strides]


def _can_map(stored: Stored) -> bool:
    source = stored.extent.medium.source
    if not stored.nbytes or stored.needs_conversion or not hasattr(source.data, "fileno"):
        return False
    reach = stored.dtype.itemsize
    for stride, extent in sorted(zip(stored.strides or (), stored.shape, strict=False)):
        if extent > 1 and stride < reach:  # it may repeat elements
            return False
        reach += (extent - 1) * stride
    return (source.start + _position(stored)) % stored.dtype.alignment == 0


def _blame(error: FormatError, stored: Stored) -> FormatError:
    vars(error)["entry"] = stored.number
    return error


def _ranges(extent: Extent, group: list[Request], summed: int, end: int) -> Iterator[_Range]:
    """One for each contiguous tensor. Those that are summed cover ``summed`` to ``end`` once."""
    last = extent.offset + extent.nbytes
    for stored, target in group:
        if target is None or stored.strides is not None:
            continue
        begin = extent.offset + stored.offset
        if summed == end or begin < summed:
            yield begin, begin + stored.nbytes, target, -1
            continue
        if summed < begin:
            yield summed, begin, None, last
        summed = begin + stored.nbytes
        yield begin, summed, target, last
    if summed < end:
        yield summed, end, None, last


def _read_runs(extent: Extent, stored: Stored, picks: list[runs.Picks], target: Tensor) -> None:
    def read(starts: np.ndarray[Any, Any], into: Tensor) -> None:
        positions = _core.from_numpy(starts + (extent.offset + stored.offset))
        extent.medium.entries.read_runs(0, positions, _core.from_numpy(np.argsort(starts)), into)

    runs.fill(read, describe(stored), picks, target)


def _read_strided(extent: Extent, views: list[tuple[Stored, Tensor]]) -> None:
    """Views that interleave, as the columns of a matrix do, share one pass over their extent."""
    by_dtype: dict[object, list[tuple[Stored, Tensor]]] = defaultdict(list)
    shares_pass = sum(stored.span for stored, _ in views) > 2 * extent.nbytes
    for stored, target in views:
        step, count = max(zip(stored.strides or (), stored.shape, strict=True))
        if shares_pass and step and stored.span - step * (count - 1) <= _WINDOW:
            by_dtype[stored.dtype].append((stored, target))
        else:
            _read_runs(extent, stored, [range(n) for n in stored.shape], target)
    for group in by_dtype.values():
        _sweep(extent, group)


def _sweep(extent: Extent, views: list[tuple[Stored, Tensor]]) -> None:
    """Each view takes those of its rows, along its outermost axis, that start in each window."""
    first = min(stored.offset for stored, _ in views)
    last = max(stored.offset + stored.span for stored, _ in views)
    dtype = views[0][0].dtype
    for low in range(first, last, _WINDOW):
        high = min(low + 2 * _WINDOW, last)
        window = _core.empty((high - low) // dtype.itemsize, dtype)
        extent.medium.entries.read_ranges([(extent.offset + low, extent.offset + high, window, -1)])
        for stored, target in views:
            strides = stored.strides or ()
            step = max(strides)
            axis = max(range(len(strides)), key=lambda i: (strides[i], stored.shape[i]))
            begin, end = (max(-((stored.offset - at) // step), 0) for at in (low, low + _WINDOW))
            rows = target[(*[slice(None)] * axis, slice(begin, end))]
            if rows.size:
                start = (stored.offset + begin * step - low) // dtype.itemsize
                rows.copy_(window.as_strided(rows.shape, _in_elements(stored, strides), start))


def _convert(stored: Stored, target: Tensor) -> None:
    array = target.numpy()
    if stored.is_swapped:
        (array if array.dtype.kind == "c" else array.view(f"u{array.itemsize}")).byteswap(True)
    with np.errstate(all="ignore"):  # a signalling NaN is only data
        if stored.is_conjugated:
            np.conjugate(array, out=array)
        if stored.is_negated:
            np.negative(array, out=array)
