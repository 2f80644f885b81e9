"""Ragged: rows of different lengths, as one tensor of values and one of offsets."""

import cmath
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, Self, SupportsIndex, final, overload

import numpy as np

from .. import _core
from .._core import Tensor

Side = Literal["right", "left"]
Overflow = Literal["raise", "truncate", "truncate_left"]

MOST_AXES = 63  # padding adds one
_TRUE, _FALSE = _core.tensor(True), _core.tensor(False)


@final
class Ragged:
    """Rows of different lengths. Row ``i`` is ``values[offsets[i]:offsets[i + 1]]``.

    It shares the memory of ``values``, and copies ``offsets``. Values before the first row and
    after the last are left out, so its own offsets run from 0 to ``len(values)``.
    """

    __module__ = "tensorlib"  # stored pickles look it up there
    __slots__ = ("__weakref__", "_offsets", "_sliced_offsets", "_values")

    _values: Tensor
    _offsets: Tensor
    _sliced_offsets: Tensor  # set in a slice, if it has a handle: a view of those of the whole

    def __init__(self, values: Any, offsets: Any) -> None:
        given = _core.operand(offsets)
        if given.ndim != 1 or not given.size:
            raise ValueError(
                "Ragged: offsets is a vector with one more entry than there are rows, "
                f"and cannot have shape {given.shape}"
            )
        if given.dtype.kind not in "iu":
            raise TypeError(f"Ragged: offsets are integers, not {given.dtype}")
        own, values = _core.tensor(given, "int64"), _view_of_values(values)
        _core.check_offsets(own, len(values))
        if start := int(own[0]):
            own -= start
        self._values, self._offsets = values[start : start + int(own[-1])], own

    @classmethod
    def _of(cls, values: Tensor, offsets: Tensor) -> Self:
        """Takes over two tensors that are known to be right."""
        self = object.__new__(cls)
        self._values, self._offsets = values, offsets
        return self

    @classmethod
    def _stored(cls, values: Any, offsets: Any) -> Self:
        """Checks the offsets but does not copy them, since they may be mapped or shared."""
        values, offsets = _view_of_values(values), _core.asarray(offsets)[...]
        _core.check_offsets(offsets, len(values))
        check_ends(int(offsets[0]), int(offsets[-1]), len(values))
        return cls._of(values, offsets)

    @property
    def values(self) -> Tensor:
        """All rows end to end, as a view of shape (total, ...)."""
        return self._values[...]

    @property
    def offsets(self) -> Tensor:
        """Where each row starts, and where the last ends. They are int64 and read-only."""
        return _core.broadcast_to(self._offsets, self._offsets.shape)

    @property
    def lengths(self) -> Tensor:
        return self._offsets[1:] - self._offsets[:-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    @property
    def nbytes(self) -> int:
        """Of the values and the offsets."""
        return self._values.nbytes + self._offsets.nbytes

    def is_shared(self) -> bool:
        """Whether it lies in shared memory, where other processes can use it with no copy."""
        return self._values.is_shared() and self._offsets_to_send().is_shared()

    def _offsets_to_send(self) -> Tensor:
        return getattr(self, "_sliced_offsets", self._offsets)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[Tensor]:
        return map(self._row, range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Tensor: ...
    @overload
    def __getitem__(self, index: Any) -> "Ragged": ...
    def __getitem__(self, index: Any) -> "Tensor | Ragged":
        rows = parse_rows(index, len(self))
        if isinstance(rows, int):
            return self._row(rows)
        if isinstance(rows, range):
            return self._slice(slice(rows.start, rows.stop + 1))
        return self.take(rows)

    def _slice(self, offsets: slice) -> "Ragged":
        part = Ragged(self._values, self._offsets[offsets])
        if _core.locate(whole := self._offsets_to_send()):
            part._sliced_offsets = whole[offsets]
        return part

    def _row(self, row: int) -> Tensor:
        start, stop = self._offsets[row : row + 2].tolist()
        if not 0 <= start <= stop <= len(self._values):
            raise ValueError(
                f"the offsets have been changed: row {row} runs from {start} to {stop}"
            )
        return self._values[start:stop]

    def take(self, rows: Any, *, dtype: Any = None) -> "Ragged":
        """A copy of the rows with these numbers, cast to ``dtype``."""
        if rows is None:
            raise TypeError("take: rows is a vector of integers, not None")
        return self._of(*_core.take_rows(self._values, self._offsets, rows, dtype))

    def padded(
        self,
        value: Any = 0,
        length: int | None = None,
        *,
        side: Side = "right",
        out: Any = None,
        rows: Any = None,
        dtype: Any = None,
        overflow: Overflow = "raise",
    ) -> Tensor:
        """A tensor of shape (rows, length, ...), with ``value`` on one ``side`` of each row.

        ``length`` is by default that of ``out``, or else of the longest row. A longer row raises
        ValueError, unless ``overflow`` says to cut its end ("truncate") or its start
        ("truncate_left"). ``rows`` picks rows by number and ``dtype`` casts them, in the same pass.
        """
        dtype = None if dtype is None else _core.dtype(dtype)
        if isinstance(out, Tensor | np.ndarray):
            if dtype is not None and dtype != out.dtype:
                raise TypeError(f"padded: dtype is {dtype}, but out holds {out.dtype}")
            dtype = _core.target(out).dtype
            if length is None and out.ndim > 1 and (out.size or out.shape[1]):
                length = out.shape[1]
        fill = pad_value(value, self._values.dtype if dtype is None else dtype)
        return _core.pad_rows(
            "padded", self._values, self._offsets, rows, fill, length, overflow, side, out
        )

    def mask(
        self,
        length: int | None = None,
        *,
        side: Side = "right",
        rows: Any = None,
        overflow: Overflow = "raise",
    ) -> Tensor:
        """Bools of shape (rows, length): True where ``padded`` has an element of a row."""
        trues = _core.broadcast_to(_TRUE, len(self._values))
        return _core.pad_rows(
            "mask", trues, self._offsets, rows, _FALSE, length, overflow, side, None
        )

    def tolist(self) -> list[list[Any]]:
        _core.check_offsets(self._offsets, len(self._values))
        values = self._values.tolist()
        return [values[start:stop] for start, stop in pairwise(self._offsets.tolist())]

    def to_torch(self) -> Any:
        """PyTorch's nested tensor of the jagged layout, over the same values."""
        torch = __import__("torch")
        own = Ragged(self._values, self._offsets)  # PyTorch has no read-only tensors
        lengths = own.lengths if len(own) else _core.zeros(1, "int64")
        return torch.nested.nested_tensor_from_jagged(
            torch.from_dlpack(own._values.contiguous()),
            torch.from_dlpack(own._offsets),
            min_seqlen=int(lengths.min()),
            max_seqlen=int(lengths.max()),  # or it would pad each row to the length of all
        )

    def __arrow_c_array__(self, requested_schema: Any = None) -> tuple[Any, Any]:
        """A large list array. Arrow trusts offsets, so they are checked once more."""
        _core.check_offsets(self._offsets, len(self._values))
        return _core.to_arrow(self._values.contiguous(), self._offsets.contiguous())

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> np.ndarray[Any, Any]:
        raise TypeError(NO_ARRAY)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if _core.locate(offsets := self._offsets_to_send()) or _core.locate(self._values):
            from .._sharing.callers import sending_frame

            if sending_frame(sys._getframe().f_back):
                return _received, (self._values, offsets)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self._values, "offsets": self._offsets}

    def __setstate__(self, state: dict[str, Any]) -> None:
        checked = self._stored(state["values"], state["offsets"])
        self._values, self._offsets = checked._values, checked._offsets

    def __repr__(self) -> str:
        return f"Ragged({summary(len(self), self._values)})"


def _received(values: Any, offsets: Any) -> Any:
    """From multiprocessing. The offsets are checked as rows are used, so this reads only one."""
    for part in values, offsets:
        if not isinstance(part, Tensor):  # it stands for one that could not be received
            return part
    start = int(offsets[0])
    result = Ragged._of(values, offsets - start if start else offsets)
    result._sliced_offsets = offsets
    return result


NO_ARRAY = "ragged rows are no array. Use their padded(), or their values for all rows end to end"


def summary(rows: int, values: Any) -> str:
    return f"{rows} row{'' if rows == 1 else 's'}, values={values.shape}, dtype={values.dtype}"


def _view_of_values(values: Any) -> Tensor:
    """Nobody else has the view, so nobody can resize it."""
    view = _core.asarray(values)[...]
    if not 1 <= view.ndim <= MOST_AXES:
        raise ValueError(f"Ragged: values has from 1 to {MOST_AXES} axes, not {view.ndim}")
    return view


def check_ends(first: int, last: int, total: int) -> None:
    if (first, last) != (0, total):
        raise ValueError(f"the offsets run from {first} to {last}, but there are {total} values")


def parse_rows(index: Any, count: int) -> int | range | Any:
    """One row, or a range of adjacent ones, within ``count``. Else numbers, still to be checked."""
    if index is ...:
        return range(count)
    if isinstance(index, slice):
        rows = range(count)[index]
        if len(rows) < 2 or rows.step == 1:
            return range(rows[0], rows[-1] + 1) if rows else range(0)
        return np.arange(rows.start, rows.stop, rows.step)
    if type(index) is int:
        if not -count <= index < count:
            raise IndexError(f"row {index} is out of range for {count} rows")
        return index % count
    numbers = None
    with suppress(TypeError):
        numbers = None if isinstance(index, tuple) else _core.operand(index)
    if numbers is None or (not numbers.ndim and numbers.dtype.kind not in "iu"):
        raise IndexError(
            "ragged rows are indexed by an integer, a slice, a list of row numbers or a mask, "
            f"not by this {type(index).__name__}. For a part of one row, use r[i][j]"
        )
    if not numbers.ndim:
        return parse_rows(int(numbers), count)
    if numbers.dtype.kind != "b":
        return numbers if numbers.size else index
    if numbers.shape != (count,):
        raise IndexError(f"a mask of shape {numbers.shape} does not fit {count} rows")
    return np.flatnonzero(numbers.numpy())


def pad_value(value: Any, dtype: np.dtype[Any]) -> Tensor:
    """One item of ``dtype``. A float is rounded, and any other change is refused."""
    if type(value) not in (int, float, bool):
        if value is None or isinstance(value, str):
            raise TypeError(f"the value to pad with is a number, not {value!r}")
        given = _core.operand(value)
        if given.ndim:
            raise ValueError(f"the value to pad with is one number, not of shape {given.shape}")
        value = given.item()
    return _item(value, repr(value), dtype)


@lru_cache(64)
def _item(number: Any, spelling: str, dtype: np.dtype[Any]) -> Tensor:
    """``spelling`` keeps -0.0 apart from 0.0 in the cache."""
    with suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        item = _core.tensor(number, dtype)
        held = item.item()
        is_rounded = dtype.kind not in "biu" and cmath.isfinite(held) and cmath.isfinite(number)
        if held == number or is_rounded or (cmath.isnan(held) and cmath.isnan(number)):
            return item
    raise ValueError(
        f"cannot pad with {spelling}: {dtype} does not hold it. Pass another value, or cast the "
        "rows to a dtype that does"
    )
