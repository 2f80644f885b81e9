"""LazyRagged: ragged rows in an open file."""

from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from .. import _core
from .._core import FormatError, Tensor
from .._ragged.building import offsets_of
from .._ragged.container import NO_ARRAY, Ragged, parse_rows, summary
from .lazy import LazyTensor, StoredRows
from .records import Record
from .reducing import ragged_record
from .slices import Numbers, checked_ranges, merged_ranges, row_numbers, rows_in

_ROWS_AT_ONCE = 1 << 18  # when all are looked up
_BYTES_AT_ONCE = 4 << 20  # when they are iterated over


class LazyRagged:
    """A Ragged in an open file. It is indexed as one is, and reads and verifies only those rows."""

    __slots__ = ("_offsets", "_values")

    def __init__(self, values: LazyTensor, offsets: LazyTensor) -> None:
        self._values, self._offsets = values, offsets

    @property
    def values(self) -> LazyTensor:
        """All rows end to end."""
        return self._values

    @property
    def lengths(self) -> Tensor:
        """Each use reads all the offsets."""
        lengths = _core.empty(len(self), "int64")
        for first, part in self._all_lengths():
            lengths[first : first + len(part)] = part
        return lengths

    @property
    def offsets(self) -> Tensor:
        """Each use reads them all."""
        return offsets_of(self.lengths)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    @property
    def nbytes(self) -> int:
        """Of the values and the offsets."""
        return self._values.nbytes + 8 * (len(self) + 1)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Tensor]:
        step = max(_BYTES_AT_ONCE * len(self) // self.nbytes, 1)
        for first in range(0, len(self), step):
            yield from self[first : first + step]

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Tensor: ...
    @overload
    def __getitem__(self, index: Any) -> Ragged: ...
    def __getitem__(self, index: Any) -> Tensor | Ragged:
        rows = parse_rows(index, len(self))
        if isinstance(rows, int):
            return self._read(np.array([rows]), None).values
        if not isinstance(rows, range):
            return self.take(rows)
        if len(rows) == len(self):
            return self.read()
        return self._read(np.arange(rows.start, rows.stop), None)

    def read(self) -> Ragged:
        """All the rows."""
        return Ragged._of(offsets=self.offsets, values=self._values.read())

    def take(self, rows: Any, *, dtype: Any = None) -> Ragged:
        """The rows with these numbers, cast to ``dtype``."""
        return self._read(self._row_numbers(rows), dtype)

    def read_ranges(self, starts: Any, stops: Any, *, dtype: Any = None) -> Ragged:
        """The rows from each start to its stop, one range after another, cast to ``dtype``."""
        return self._read(rows_in(*checked_ranges(starts, stops, len(self))), dtype)

    def lengths_of(self, rows: Any) -> Tensor:
        """Of the rows with these numbers. It reads none of their values."""
        starts, stops = self._bounds(self._row_numbers(rows))
        return _core.adopt(stops - starts)

    def _bounds(self, rows: Numbers) -> tuple[Numbers, Numbers]:
        """Where each row starts and stops in the values. Only this reads the offsets."""
        firsts, lasts, run_of_row = merged_ranges(rows, rows + 1)
        offsets = self._offsets.read_ranges(firsts, lasts + 1).numpy()
        places = np.arange(len(rows)) + run_of_row
        starts, stops = offsets[places], offsets[places + 1]
        is_wrong = (starts < 0) | (stops < starts) | (stops > len(self._values))
        for at in np.flatnonzero(is_wrong)[:1]:
            raise self._damage(f"row {rows[at]} runs from {starts[at]} to {stops[at]}")
        return starts, stops

    def _read(self, rows: Numbers, dtype: Any) -> Ragged:
        starts, stops = self._bounds(rows)
        values = self._values.read_ranges(*merged_ranges(starts, stops)[:2], dtype=dtype)
        return Ragged._of(values[...], offsets_of(stops - starts))

    def _all_lengths(self) -> Iterator[tuple[int, Numbers]]:
        """A part at a time, each with the number of its first row."""
        total = 0
        for first in range(0, len(self), _ROWS_AT_ONCE):
            starts, stops = self._bounds(np.arange(first, min(first + _ROWS_AT_ONCE, len(self))))
            total += int(stops[-1] - starts[0])
            yield first, stops - starts
        if total != len(self._values):
            raise self._damage(f"its rows have {total} elements")

    def _row_numbers(self, rows: Any) -> Numbers:
        numbers = row_numbers(rows, len(self))
        if numbers.ndim != 1:
            raise IndexError(f"rows are picked by a vector, not by shape {numbers.shape}")
        return numbers

    def _damage(self, fact: str) -> FormatError:
        return FormatError(
            f"{self._offsets._handle.name}: the offsets of a Ragged are damaged: {fact}, "
            f"and there are {len(self._values)} values"
        )

    def _as_stored(self, rows: StoredRows) -> Record:
        for _ in self._all_lengths():  # so that damage is not passed on
            pass
        return ragged_record(self._values._as_stored(rows), self._offsets._as_stored(rows))

    def _as_ragged(self) -> Ragged:
        return self.read()

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> np.ndarray[Any, Any]:
        raise TypeError(NO_ARRAY)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyRagged, (self._values, self._offsets)

    def __repr__(self) -> str:
        return f"LazyRagged({summary(len(self), self._values)})"
