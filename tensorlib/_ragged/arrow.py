"""Reads Arrow's list arrays through its PyCapsule interface, so pyarrow is never imported."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Tensor
from .container import Ragged

_LISTS, _FIXED_LIST = ("+l", "+L"), "+w:"
_NAMES = {
    "+s": "a table or struct. Pass one of its columns",
    "+vl": "a list view. Cast it to a list",
    "+vL": "a list view. Cast it to a list",
    "dictionary": "dictionary-encoded. Decode it first",
    **dict.fromkeys(("u", "U", "vu"), "text"),
}


class _Level(NamedTuple):
    """An array, or the child of one. ``data`` has a list's offsets, or numbers, or bits."""

    format: str
    offset: int
    length: int
    validity: Tensor | None
    data: Tensor | None

    @property
    def is_list(self) -> bool:
        return self.format in _LISTS or self.format.startswith(_FIXED_LIST)


def column_of(obj: Any) -> Any:
    """An object with Arrow's interface for the same rows, or None."""
    datasets: Any = sys.modules.get("datasets.arrow_dataset")
    if type(obj) is getattr(datasets, "Column", None):
        source = obj.source
        is_stored = isinstance(source, datasets.Dataset) and source.format["type"] != "custom"
        return source.with_format("arrow")[obj.column_name] if is_stored else None
    if isinstance(getattr(obj, "dtype", None), np.dtype):  # pandas would convert its objects
        return None
    has_interface = hasattr(obj, "__arrow_c_array__") or hasattr(obj, "__arrow_c_stream__")
    return obj if has_interface else None


def chunks_of(column: Any) -> list[Ragged]:
    """There is at least one."""
    if hasattr(column, "__arrow_c_array__"):
        chunks = _core.from_arrow_array(*column.__arrow_c_array__())
    else:
        chunks = _core.from_arrow_stream(column.__arrow_c_stream__())
    parts, first_row = [], 0
    for levels in chunks:
        parts.append(_Chunk(list(map(_Level._make, levels)), first_row).ragged())
        first_row += len(parts[-1])
    return parts


class _Chunk:
    """Goes down the levels, with the range of each that the rows use."""

    def __init__(self, levels: list[_Level], first_row: int) -> None:
        _check_type(levels)
        self._levels, self._first_row = levels, first_row
        self._start, self._stop = 0, levels[0].length
        self._offsets: Any = None  # of the rows, from 0
        self._trailing: list[int] = []

    def ragged(self) -> Ragged:
        *lists, numbers = self._levels
        for level, child in zip(lists, self._levels[1:], strict=True):
            self._refuse_nulls(level)
            self._enter(level, child)
        self._refuse_nulls(numbers)
        shape = (int(self._offsets[-1]), *self._trailing)
        return Ragged._stored(self._numbers(numbers).reshape(shape), self._offsets)

    def _enter(self, level: _Level, child: _Level) -> None:
        first, last = level.offset + self._start, level.offset + self._stop
        width, offsets = None, _core.zeros(1, "int64")
        if level.format.startswith(_FIXED_LIST):
            width = int(level.format.removeprefix(_FIXED_LIST))
            offsets = _core.adopt(np.arange(first, last + 1) * width) if last > first else offsets
        elif last > first:
            assert level.data is not None
            offsets = _core.tensor(level.data[first : last + 1], "int64")
        _core.check_offsets(offsets, child.length)
        self._start, self._stop = int(offsets[0]), int(offsets[-1])
        if self._offsets is None:
            self._offsets = offsets - self._start
        else:
            self._trailing.append(self._width(offsets) if width is None else width)

    def _width(self, offsets: Tensor) -> int:
        """Hugging Face datasets keep the inner axes of an array as lists of one length."""
        lengths = np.diff(offsets.numpy())
        if len(uneven := np.flatnonzero(lengths != lengths[:1])):
            raise ValueError(
                f"ragged: row {self._row_of(uneven[0])} has an inner list of {lengths[uneven[0]]}, "
                f"after one of {lengths[0]}. Rows may differ only along their first axis"
            )
        return int(lengths[0]) if len(lengths) else 0

    def _numbers(self, level: _Level) -> Tensor:
        if level.data is None:  # Arrow's type for nothing but empty lists
            return _core.empty(0, "float64")
        if level.format == "b":
            return _core.adopt(self._bits(level, level.data))
        values = level.data[level.offset + self._start : level.offset + self._stop]
        return values.clone() if values.data_ptr() % values.dtype.alignment else values

    def _bits(self, level: _Level, packed: Tensor) -> np.ndarray[Any, Any]:
        first, last = level.offset + self._start, level.offset + self._stop
        bits = np.unpackbits(packed[first // 8 : -(-last // 8)].numpy(), bitorder="little")
        return bits[first % 8 : first % 8 + last - first].view(bool)

    def _refuse_nulls(self, level: _Level) -> None:
        if level.format == "n" and self._start < self._stop:
            position = 0
        elif level.validity is None or (is_valid := self._bits(level, level.validity)).all():
            return
        else:
            position = int(is_valid.argmin())
        problem = "is null" if self._offsets is None else "has a null in it"
        raise ValueError(
            f"ragged: row {self._row_of(position)} {problem}, which a Ragged cannot hold. "
            "Fill or drop the nulls first"
        )

    def _row_of(self, position: int) -> int:
        """For a position in the range of the present level."""
        if self._offsets is None:
            return self._first_row + position
        for width in self._trailing:
            position //= width
        return self._first_row + int(np.searchsorted(self._offsets.numpy(), position, "right")) - 1


def _check_type(levels: list[_Level]) -> None:
    for depth, level in enumerate(levels):
        is_numbers = level.data is not None or level.format == "n"
        if level.is_list if depth < max(len(levels) - 1, 1) else is_numbers and not level.is_list:
            continue
        kind = "plain numbers" if is_numbers else f"of the format {level.format!r}"
        raise TypeError(
            f"ragged takes Arrow's lists of numbers, but {'what these hold' if depth else 'this'} "
            f"is {_NAMES.get(level.format, kind)}"
        )
