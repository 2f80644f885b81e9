"""LazyTensor: turns an index into the positions that it takes along each axis."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._core import Tensor
from .handle import Handle
from .runs import Picks


class LazyTensor:
    """A tensor in an open file. Indexing it reads and verifies only the blocks that it touches.

    An index is made of integers, slices, ``None`` and ``...``; its first item may also be a list or
    array of row numbers, or a mask of rows.
    """

    __slots__ = ("_entry", "_handle")

    def __init__(self, handle: Handle, number: int) -> None:
        self._handle = handle
        self._entry = handle.contents.describe(number)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._entry.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._entry.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._entry.nbytes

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
        return LazyTensor, (self._handle, self._entry.number)

    def __getitem__(self, index: Any) -> Tensor:
        if index is ... or (type(index) is slice and self.shape and _is_everything(index)):
            return self._whole()
        picks, shape = _parse(index, self.shape)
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
        repeats = any(n > 1 and not s for n, s in zip(target.shape, target.strides, strict=True))
        if target.readonly or (repeats and target.size):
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

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("a LazyTensor cannot become an array without being read into one")
        return np.asarray(self[...].numpy(), dtype)

    def _whole(self) -> Tensor:
        return self._handle.read(lambda contents: contents.read([self._entry.number]))[0]

    def _fill(self, target: Tensor, picks: list[Picks]) -> None:
        """``target`` has an axis for each of ours."""
        if target.size == 0:
            _ = self._handle.contents  # which refuses if the file is closed
            return
        self._handle.read(lambda contents: contents.fill(self._entry, picks, target))


def _is_everything(index: slice) -> bool:
    return index.start is index.stop is index.step is None


def _parse(index: Any, shape: tuple[int, ...]) -> tuple[list[Picks], tuple[int, ...]]:
    """What is taken along each axis, and the shape of the result."""
    items = list(_core.plain(index if isinstance(index, tuple) else (index,)))
    rows = None
    if items and shape and not isinstance(items[0], slice | int) and np.ndim(items[0]) > 0:
        rows, items[0] = _row_numbers(items[0], shape[0]), slice(None)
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


def _row_numbers(item: Any, extent: int) -> np.ndarray[Any, Any]:
    rows = np.asarray(item)
    if rows.dtype == np.bool:
        if rows.shape != (extent,):
            raise IndexError(f"a mask of shape {rows.shape} does not match {extent} rows")
        return np.flatnonzero(rows)
    if rows.size == 0:
        return rows.astype(np.int64)
    if rows.dtype.kind not in "iu":
        raise IndexError(f"row numbers must be integers, not {rows.dtype}")
    for extreme in (int(rows.min()), int(rows.max())):
        if not -extent <= extreme < extent:
            raise IndexError(f"index {extreme} is out of bounds for axis 0 with size {extent}")
    return rows.astype(np.int64) % extent
