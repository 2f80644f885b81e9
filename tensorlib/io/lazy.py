"""LazyTensor, and the open file that it reads from."""

import math
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from .. import _core
from .._core import FormatError, Tensor, TensorInfo
from . import objects
from .contents import Contents
from .files import blame, name_of
from .joined import is_checked_whole
from .remote.urls import Url
from .slices import (
    Numbers,
    Picks,
    checked_ranges,
    is_fillable,
    parse_index,
    read_ranges,
    read_slice,
    row_numbers,
)
from .sources import changed_since_opened
from .windows import Windows

_Result = TypeVar("_Result")


class Handle:
    """An open file, as all of its lazy tensors and containers share it.

    Reads are by position, so threads and forked children share one freely.
    """

    def __init__(self, name: str, contents: Contents) -> None:
        self.name = name
        self._contents: Contents | None = contents

    @classmethod
    def open(cls, file: Any) -> "Handle":
        return cls(name_of(file), objects.keep_open(file, "open"))

    def close(self) -> None:
        self._contents = None

    @property
    def closed(self) -> bool:
        return self._contents is None

    @property
    def contents(self) -> Contents:
        contents = self._contents
        if contents is None:
            raise ValueError(f"{self.name} is closed")
        return contents

    def read(self, number: int, reading: Callable[[TensorInfo], _Result]) -> _Result:
        """Reads from a row, and makes sure that its file is still the one that was opened."""
        contents = self.contents
        info = contents.table[number]
        try:
            result = reading(info)
        except FormatError as error:
            self._check_unchanged(contents, info)
            raise FormatError(f"{self.name}: {contents.explain(error)}") from None
        except OSError as error:
            blame(error, self.name)
            raise
        self._check_unchanged(contents, info)
        return result

    def _check_unchanged(self, contents: Contents, info: TensorInfo) -> None:
        if any(source.has_changed() for source in {contents.sources[0], info.source}):
            raise changed_since_opened(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        first, *shards = sources = self.contents.sources
        place = first.address()
        if shards and isinstance(place, str):  # they lie beside the index's name, even a link's
            folder, name = os.path.split(first.place)
            place = os.path.join(os.path.realpath(folder), name)
        return _reopen, (place, [source.fingerprint() for source in sources])

    def reduce_tensor(self, number: int) -> tuple[Any, ...]:
        """How one of its lazy tensors is pickled."""
        contents = self.contents
        info, path = contents.table[number], contents.paths[number]
        return _reopen_tensor, (self.name, contents.format, path, info.source.label, info)


class _WindowsHandle(Handle):
    """Has one row, which reads through a lazy tensor of another handle. That names any error."""

    def __init__(self, base: "LazyTensor", size: int, step: int) -> None:
        self._base, self._arguments = base, (base, 0, size, step)
        source = Windows(base, size, step)
        super().__init__(base._handle.name, Contents("", source, source.info()))

    @property
    def contents(self) -> Contents:
        _ = self._base._handle.contents  # which refuses if the file is closed
        return super().contents

    def read(self, number: int, reading: Callable[[TensorInfo], _Result]) -> _Result:
        return reading(self.contents.table[number])

    def reduce_tensor(self, number: int) -> tuple[Any, ...]:
        return LazyTensor.unfold, self._arguments


def _reopen(place: str | Url, fingerprints: list[Any]) -> Handle:
    handle = Handle.open(place)
    if [source.fingerprint() for source in handle.contents.sources] != fingerprints:
        raise changed_since_opened(handle.name)
    return handle


def _reopen_tensor(name: str, format: str, path: str, label: str, info: TensorInfo) -> "LazyTensor":
    """A tensor travels with its row, so that a worker need not parse the file's index."""
    contents = Contents(format, info.source, info)
    contents.paths, info.source.label = [path], label
    return LazyTensor(Handle(name, contents), 0)


class _Rows(dict[int, TensorInfo]):
    """One object for each row that is asked for, so that a save keeps ties."""

    def __init__(self, handle: Handle) -> None:
        self._table = handle.contents.table

    def __missing__(self, number: int) -> TensorInfo:
        return self.setdefault(number, self._table[number])


StoredRows = dict[Handle, _Rows]  # those that are in a tree that is being saved


def rows_of(handle: Handle, rows: StoredRows) -> _Rows:
    return rows.setdefault(handle, _Rows(handle))


class LazyTensor:
    """A tensor in an open file. Indexing it reads and verifies only the blocks that it touches.

    An index is made of integers, slices, ``None`` and ``...``; its first item may also be a list or
    array of row numbers, or a mask of rows.
    """

    __slots__ = ("_dtype", "_handle", "_number", "_shape")

    def __init__(self, handle: Handle, number: int) -> None:
        info = handle.contents.table[number]  # not kept, as it would keep the file open
        self._handle, self._number = handle, number
        self._shape, self._dtype = info.shape, info.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"a truth value needs exactly one element, not shape {self.shape}")
        return bool(self[...])

    def __eq__(self, other: object) -> Any:
        return self[...] == (other[...] if isinstance(other, LazyTensor) else other)

    def __ne__(self, other: object) -> Any:
        return self[...] != (other[...] if isinstance(other, LazyTensor) else other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"LazyTensor(shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._handle.reduce_tensor(self._number)

    def __getitem__(self, index: Any) -> Tensor:
        if index is ... or (type(index) is slice and self.shape and _is_everything(index)):
            return self._whole()
        if self._shape and _is_array_of_rows(index):
            return self.take(index)
        picks, shape = parse_index(index, self.shape)
        result = _core.empty([len(along) for along in picks], self.dtype)
        self._fill(result, picks)
        return result.resize_(shape)

    def read(self, out: Any = None) -> Any:
        """The whole tensor; or ``out``, a tensor or array of its shape and dtype, filled with it.

        ``out`` may be a PyTorch parameter, and is filled in place in any layout and alignment.
        If the file turns out to be damaged, ``out`` is left with no useful values.
        """
        if out is None:
            return self._whole()
        target = _core.target(out)
        if target.dtype != self.dtype:
            raise TypeError(f"read: out holds {target.dtype}, but the tensor holds {self.dtype}")
        if not is_fillable(target):
            raise ValueError(
                "read: out is read-only or broadcast. If asarray() made it from memory that it "
                "could not share, a read would not reach the original: use read(out=original)"
            )
        _ = self._handle.contents  # a closed file must not get as far as resizing
        if target is out and target.size == 0:
            target.resize_(self.shape)
        if target.shape != self.shape:
            raise ValueError(f"read: out has shape {target.shape}, but the tensor has {self.shape}")
        self._fill(target[...], [range(extent) for extent in self.shape])
        return out

    def take(self, rows: Any, *, dtype: Any = None) -> Tensor:
        """``self[rows]`` for row numbers or a mask, cast to ``dtype`` while they are read."""
        rows = row_numbers(rows, self._length("take"))
        result = self._read_ranges(rows.reshape(-1), 1, rows.size, dtype)
        return result if rows.ndim == 1 else result.resize_((*rows.shape, *self._shape[1:]))

    def read_ranges(self, starts: Any, stops: Any, *, dtype: Any = None) -> Tensor:
        """The rows from each start up to its stop, one range after another, cast to ``dtype``.

        Ranges may be empty, overlap and come in any order. One that is out of bounds is an error.
        """
        starts, lengths = checked_ranges(starts, stops, self._length("read_ranges"))
        return self._read_ranges(starts, lengths, int(lengths.sum()), dtype)

    def unfold(self, dimension: int, size: int, step: int) -> "LazyTensor":
        """Windows of ``size`` rows, ``step`` apart, along a new last axis. Nothing is read yet."""
        # A tensor of this shape that takes no memory checks the numbers.
        _core.broadcast_to(False, self._shape).unfold(dimension, size, step)
        if operator.index(dimension) % self.ndim:
            raise ValueError(f"unfold: a LazyTensor has windows along axis 0, not {dimension}")
        return LazyTensor(_WindowsHandle(self, operator.index(size), operator.index(step)), 0)

    def _length(self, operation: str) -> int:
        if not self._shape:
            raise IndexError(f"{operation}: a 0-d tensor has no rows")
        return self._shape[0]

    def _read_ranges(
        self, starts: Numbers, lengths: Numbers | int, count: int, dtype: Any
    ) -> Tensor:
        result = _core.empty((count, *self._shape[1:]), self._dtype if dtype is None else dtype)
        if result.size:
            self._fill_ranges(result, starts, lengths)
        else:
            _ = self._handle.contents  # which refuses if the file is closed
        return result

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("a LazyTensor cannot become an array without being read into one")
        return np.asarray(self[...].numpy(), dtype)

    def _as_stored(self, rows: StoredRows) -> TensorInfo:
        return rows_of(self._handle, rows)[self._number]

    def _verify(self) -> None:
        self._handle.read(self._number, lambda info: info.table.verify([info.number]))

    def _is_checked_whole(self) -> bool:
        return is_checked_whole(self._handle.contents.table[self._number])

    def _whole(self) -> Tensor:
        return self._handle.read(self._number, lambda info: info.table.read([info.number]))[0]

    def _fill(self, target: Tensor, picks: list[Picks]) -> None:
        """``target`` has an axis for each of ours."""
        if target.size == 0:
            _ = self._handle.contents  # which refuses if the file is closed
            return
        self._handle.read(self._number, lambda info: read_slice(info, picks, target))

    def _fill_ranges(self, target: Tensor, starts: Numbers, lengths: Numbers | int) -> None:
        """``target`` is contiguous. Neither it nor any range is empty."""
        self._handle.read(self._number, lambda info: read_ranges(info, starts, lengths, target))


def _is_everything(index: slice) -> bool:
    return index.start is index.stop is index.step is None


def _is_array_of_rows(index: Any) -> bool:
    return type(index) is list or (type(index) in (np.ndarray, Tensor) and index.ndim > 0)
