"""Reads part of a stored tensor. A slice becomes equal runs, which the table reads."""

import math
import operator
from typing import Any

import numpy as np

from .. import _core
from .._core import Table, Tensor, TensorInfo
from .joined import Composite, Derived, Joined, Part, about_row, parts_of

_MAX_RUNS = 1 << 17  # at one time, since each takes memory to plan
_PAGE = 4096
_LONG_RANGE = 256  # rows, for a range to be worth a read of its own

Numbers = np.ndarray[Any, Any]  # a vector of int64
Picks = range | Numbers  # the positions taken along one axis


def contiguous_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def is_fillable(target: Tensor) -> bool:
    """False if it is read-only or broadcast."""
    repeats = any(n > 1 and not s for n, s in zip(target.shape, target.strides, strict=True))
    return not (target.readonly or (repeats and target.size))


def read_slice(info: TensorInfo, picks: list[Picks], target: Tensor) -> None:
    """``target`` has an axis for each of the tensor's, and is not empty."""
    shape, strides = info.shape, info.strides or contiguous_strides(info.shape)
    if takes_all(picks, shape):
        info.table.read_into([info.number], [target])  # which every format can verify
        return
    if isinstance(info.source, Derived):
        with about_row(info.number):
            info.source.read_slice(picks, target)
        return
    if type(info.source) is Joined:
        for part in info.source.parts:
            with parts_of(part.info.table, {part.info.number: info}):
                read_part(part, picks, target)
        return
    if info.strides:
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        strides, picks = [strides[axis] for axis in order], [picks[axis] for axis in order]
        target = target.permute(order)
    _read_runs(info, [stride * info.dtype.itemsize for stride in strides], picks, target)


def read_ranges(info: TensorInfo, starts: Numbers, lengths: Numbers | int, target: Tensor) -> None:
    """Fills a contiguous target, which is not empty, with ranges of rows that have been checked."""
    if isinstance(info.source, Derived):
        with about_row(info.number):
            info.source.read_ranges(starts, lengths, target)
    elif len(starts) <= _MAX_RUNS and is_in_c_order(info):
        info.table.read_ranges(info.number, _column(starts), _column(lengths), None, target)
    else:
        lengths = np.broadcast_to(lengths, starts.shape)
        read_ranges_to(info, starts, lengths, np.cumsum(lengths) - lengths, target)


def read_ranges_to(
    info: TensorInfo, starts: Numbers, lengths: Numbers, places: Numbers, target: Tensor
) -> None:
    """The same, for ranges that each have their place in the target."""
    rest: list[Picks] = [*map(range, info.shape[1:])]
    if is_in_c_order(info):
        numbers = np.full(len(starts), info.number)
        read_columns(info.table, [numbers, starts, lengths, places], target)
    elif lengths.sum() >= _LONG_RANGE * len(starts):
        for start, n, at in zip(starts.tolist(), lengths.tolist(), places.tolist(), strict=True):
            if n:
                read_slice(info, [range(start, start + n), *rest], target[at : at + n])
    else:
        rows = _core.empty((int(lengths.sum()), *info.shape[1:]), target.dtype)
        read_slice(info, [rows_in(starts, lengths), *rest], rows)
        target[rows_in(places, lengths)] = rows


def read_columns(table: Table, columns: list[Numbers], target: Tensor) -> None:
    """The columns are those that ``Table.read_ranges`` takes."""
    for at in range(0, len(columns[0]), _MAX_RUNS):
        numbers, starts, lengths, places = (_column(c[at : at + _MAX_RUNS]) for c in columns)
        table.read_ranges(numbers, starts, lengths, places, target)


def is_in_c_order(info: TensorInfo) -> bool:
    """Whether a range of its rows is one range of bytes."""
    return info.strides is None and not isinstance(info.source, Composite)


def _column(numbers: Numbers | int) -> Any:
    return numbers if isinstance(numbers, int) else _core.from_numpy(numbers)


def rows_in(starts: Numbers, lengths: Numbers) -> Numbers:
    """Every number in the ranges."""
    rows: Numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return rows + np.arange(len(rows))


def merged_ranges(starts: Numbers, stops: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Joins each range that starts where the one before stops. Also tells which each went into."""
    is_border = np.ones(len(starts) + 1, bool)
    is_border[1:-1] = starts[1:] != stops[:-1]
    return starts[is_border[:-1]], stops[is_border[1:]], np.cumsum(is_border[:-1]) - 1


def as_numbers(along: Picks) -> Numbers:
    return np.arange(along.start, along.stop, along.step) if isinstance(along, range) else along


def as_ranges(along: Picks) -> tuple[Numbers, int]:
    """Their starts, and the length of each."""
    if isinstance(along, range) and along.step == 1:
        return np.array([along.start]), len(along)
    return as_numbers(along), 1


def takes_all(picks: list[Picks], shape: tuple[int, ...]) -> bool:
    pairs = zip(picks, shape, strict=True)
    return all(type(along) is range and along == range(n) for along, n in pairs)


def read_part(part: Part, picks: list[Picks], target: Tensor) -> None:
    """Fills as much of the target as lies in one part of a joined tensor."""
    within = map(_within, picks, part.offsets, part.info.shape)
    places, own = map(list, zip(*within, strict=True))
    if not all(map(len, own)):
        return
    if all(type(place) is slice for place in places):
        read_slice(part.info, own, target[tuple(places)])
    else:  # rows by their numbers, which no view reaches
        rows = _core.empty([len(along) for along in own], target.dtype)
        read_slice(part.info, own, rows)
        target[tuple(places)] = rows


def _within(along: Picks, start: int, extent: int) -> tuple[Any, Picks]:
    """Which of the picks fall in a stretch of the axis, and where in that."""
    if not isinstance(along, range):
        places = np.flatnonzero((start <= along) & (along < start + extent))
        return places, along[places] - start
    ends = (start, start + extent) if along.step > 0 else (start + extent - 1, start - 1)
    place = slice(*(len(range(along.start, end, along.step)) for end in ends))
    return place, range(along[place].start - start, along[place].stop - start, along.step)


def _read_runs(info: TensorInfo, strides: list[int], picks: list[Picks], target: Tensor) -> None:
    """A run takes in axes from the last one on, until a gap in it could hold a whole block."""
    outer, first, extent = len(picks), 0, info.dtype.itemsize
    steps: list[int] = []
    while outer and isinstance(along := picks[outer - 1], range):
        step = along.step * strides[outer - 1] if len(along) > 1 else 0
        if abs(step) - extent >= (info.block_size or _PAGE):
            break
        outer -= 1
        first += along[0] * strides[outer]
        extent += (len(along) - 1) * abs(step)
        steps.insert(0, step)

    if math.prod(target.shape[:outer]) > _MAX_RUNS:
        axis = next(axis for axis, length in enumerate(target.shape) if length > 1)
        middle = target.shape[axis] // 2
        for half in (slice(middle), slice(middle, None)):
            part = [along[half] if i == axis else along for i, along in enumerate(picks)]
            _read_runs(info, strides, part, target[(*[slice(None)] * axis, half)])
        return
    starts = np.array([first])
    for along, stride in zip(picks[:outer], strides, strict=False):
        starts = (starts[:, None] + as_numbers(along) * stride).ravel()
    info.table.read_runs(info.number, _core.from_numpy(starts), steps, target)


def read_elements(info: TensorInfo, first: int, count: int) -> Tensor:
    """A vector of the elements from number ``first`` on, in C order."""
    result, shape, done = _core.empty(count, info.dtype), info.shape, 0
    sizes = contiguous_strides(shape)
    while done < count:  # take the largest box that starts here
        at, left = first + done, count - done
        axis = next(axis for axis, size in enumerate(sizes) if size <= left and at % size == 0)
        *outer, start = (at // size % n for size, n in zip(sizes[: axis + 1], shape, strict=False))
        taken = range(start, min(start + left // sizes[axis], shape[axis]))
        picks: list[Picks] = [*(range(i, i + 1) for i in outer), taken]
        picks += map(range, shape[axis + 1 :])
        box = result[done : done + len(taken) * sizes[axis]]
        read_slice(info, picks, box.view([len(along) for along in picks]))
        done += box.size
    return result


def parse_index(index: Any, shape: tuple[int, ...]) -> tuple[list[Picks], tuple[int, ...]]:
    """What is taken along each axis, and the shape of the result."""
    items = list(_core.plain(index if isinstance(index, tuple) else (index,)))
    rows = None
    if items and shape and not isinstance(items[0], slice | int) and np.ndim(items[0]) > 0:
        rows, items[0] = row_numbers(items[0], shape[0]), slice(None)
    items = list(map(_basic, items))
    # A tensor of this shape that takes no memory checks the index, and gives the usual errors.
    result_shape = _core.broadcast_to(False, shape)[tuple(items)].shape
    items = [item for item in items if item is not None]
    at = next((i for i, item in enumerate(items) if item is ...), len(items))
    del items[at : at + 1]
    items[at:at] = [slice(None)] * (len(shape) - len(items))
    picks: list[Picks] = [_range_of(item, n) for item, n in zip(items, shape, strict=True)]
    if rows is None:
        return picks, result_shape
    return [rows.ravel(), *picks[1:]], (*rows.shape, *result_shape[1:])


def _basic(item: Any) -> Any:
    if type(item) is int or item is None or item is ... or isinstance(item, slice):
        return item
    if np.ndim(item) > 0 or np.asarray(item).dtype == np.bool:
        raise IndexError("only the first index of a LazyTensor can be a list, array or mask")
    return operator.index(item) if np.asarray(item).dtype.kind in "iu" else item


def _range_of(item: Any, extent: int) -> range:
    if isinstance(item, slice):
        taken = range(extent)[item]
        return taken if len(taken) > 1 else range(taken.start, taken.start + len(taken))
    position = operator.index(item) % extent
    return range(position, position + 1)


def row_numbers(item: Any, extent: int) -> np.ndarray[Any, Any]:
    """A checked copy, with no negative number in it."""
    rows = _own_array(item)
    if rows.dtype.kind == "b":
        if rows.shape != (extent,):
            raise IndexError(f"a mask of shape {rows.shape} does not match {extent} rows")
        return np.flatnonzero(rows)
    if rows.size == 0:
        return rows.astype(np.int64)
    if rows.dtype.kind not in "iu":
        raise IndexError(f"row numbers must be integers, not {rows.dtype}")
    lowest, highest = int(rows.min()), int(rows.max())
    if lowest < -extent or highest >= extent:
        extreme = highest if highest >= extent else lowest
        raise IndexError(f"index {extreme} is out of bounds for axis 0 with size {extent}")
    rows = rows.astype(np.int64, copy=False)
    if lowest < 0:
        rows %= extent
    return rows


def checked_ranges(starts: Any, stops: Any, extent: int) -> tuple[Numbers, Numbers]:
    """The starts and lengths of those that are not empty, as copies."""
    starts, stops = _own_array(starts), _own_array(stops)
    if starts.ndim != 1 or starts.shape != stops.shape:
        raise ValueError(
            "read_ranges takes two vectors of one length, "
            f"not starts of shape {starts.shape} and stops of shape {stops.shape}"
        )
    for ends in (starts, stops):
        if ends.size and ends.dtype.kind not in "iu":
            raise IndexError(f"read_ranges: row numbers must be integers, not {ends.dtype}")
    is_wrong = (starts < 0) | (stops < starts) | (stops > extent)
    if is_wrong.any():
        at = int(is_wrong.argmax())
        which = f"read_ranges: range {at}, from {starts[at]} to {stops[at]},"
        if 0 <= stops[at] < starts[at] <= extent:
            raise ValueError(f"{which} ends before it starts")
        raise IndexError(f"{which} is out of bounds for axis 0 with size {extent}")
    starts = starts.astype(np.int64, copy=False)
    lengths = stops.astype(np.int64, copy=False) - starts
    if lengths.sum(dtype=np.float64) >= 2.0**62:
        raise ValueError("read_ranges: the ranges have too many rows in all")
    return (starts, lengths) if lengths.all() else (starts[lengths > 0], lengths[lengths > 0])


def _own_array(given: Any) -> np.ndarray[Any, Any]:
    """A copy, which no other thread can change once it is checked. A masked array is refused."""
    return np.array(_core.plain(given), order="C")
