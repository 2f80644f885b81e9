"""LazyTensor: turns an index into the runs of stored bytes that it needs."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Tensor
from . import engine
from .handle import Handle

# The most that is read beyond the result at one time, and the most runs planned at one time.
_STAGING_BYTES = 16 << 20
_MAX_RUNS = 1 << 17

_Picks = range | np.ndarray[Any, Any]  # the positions taken along one axis


class LazyTensor:
    """A tensor in an open file. Indexing it reads and verifies only the blocks that it touches.

    An index is made of integers, slices, ``None`` and ``...``; its first item may also be a list or
    array of row numbers, or a mask of rows.
    """

    __slots__ = ("_entry", "_handle")

    def __init__(self, handle: Handle, number: int) -> None:
        self._handle = handle
        self._entry = engine.describe(handle.index.entries, number)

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
        picks, shape = _parse(index, self.shape)
        result = _core.empty([len(along) for along in picks], self.dtype)
        self._fill(result, picks)
        return result.resize_(shape)

    def read(self, out: Any = None) -> Any:
        """The whole tensor; or ``out``, a tensor or array of its shape and dtype, filled with it.

        If the file turns out to be damaged, ``out`` is left with no useful values.
        """
        if out is None:
            return self[...]
        target = _core.asarray(out, copy=False)
        if target.dtype != self.dtype:
            raise TypeError(f"read: out holds {target.dtype}, but the tensor holds {self.dtype}")
        repeats = any(n > 1 and not s for n, s in zip(target.shape, target.strides, strict=True))
        if target.readonly or (repeats and target.size):
            raise ValueError("read: out is read-only or broadcast")
        _ = self._handle.index  # a closed file must not get as far as resizing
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

    def _fill(self, target: Tensor, picks: list[_Picks]) -> None:
        """``target`` has an axis for each of ours."""
        if target.size == 0:
            _ = self._handle.index  # which refuses if the file is closed
            return
        plan = _plan(self._entry, picks)
        runs = math.prod(target.shape[: plan.outer])
        is_direct = plan.is_exact and target.is_contiguous()
        if runs > _MAX_RUNS or (not is_direct and runs * plan.span > _STAGING_BYTES):
            axis = next(axis for axis, extent in enumerate(target.shape) if extent > 1)
            middle = target.shape[axis] // 2
            for half in (slice(middle), slice(middle, None)):
                part = [along[half] if i == axis else along for i, along in enumerate(picks)]
                self._fill(target[(*[slice(None)] * axis, half)], part)
            return

        starts = np.array([plan.lowest])
        for along, stride in zip(picks[: plan.outer], plan.strides, strict=False):
            positions = (
                np.arange(along.start, along.stop, along.step) if type(along) is range else along
            )
            starts = (starts[:, None] + np.multiply(positions, stride)).ravel()
        if is_direct:
            self._handle.read_runs(self._entry, starts, target)
            return
        itemsize = self.dtype.itemsize
        staged = _core.empty(*target.shape[: plan.outer], plan.span // itemsize, dtype=self.dtype)
        self._handle.read_runs(self._entry, starts, staged)
        steps = (*staged.stride()[:-1], *(step // itemsize for step in plan.steps))
        target.copy_(staged.as_strided(target.shape, steps, plan.first // itemsize))


class _Plan(NamedTuple):
    """One run of bytes is read for each position of the first ``outer`` axes."""

    outer: int
    strides: list[int]  # of the stored tensor
    lowest: int  # where a run starts, from the outer position
    span: int  # its length
    first: int  # where in it the first element taken is
    steps: list[int]  # and the steps to the others, along each inner axis
    is_exact: bool  # a run is just those elements, in order


def _plan(entry: engine.Entry, picks: list[_Picks]) -> _Plan:
    """A run takes in axes from the last one on, until a gap in it could hold a whole block."""
    strides = [entry.dtype.itemsize * math.prod(entry.shape[i + 1 :]) for i in range(len(picks))]
    outer, span, lowest, first, is_exact = len(picks), entry.dtype.itemsize, 0, 0, True
    steps: list[int] = []
    while outer and isinstance(along := picks[outer - 1], range):
        stride = strides[outer - 1]
        step = along.step * stride if len(along) > 1 else span
        if abs(step) - span >= entry.block_size:
            break
        is_exact &= step == span
        lowest += min(along[0], along[-1]) * stride
        first += max(along[0] - along[-1], 0) * stride
        span += (len(along) - 1) * abs(step)
        steps.insert(0, step)
        outer -= 1
    return _Plan(outer, strides, lowest, span, first, steps, is_exact)


def _parse(index: Any, shape: tuple[int, ...]) -> tuple[list[_Picks], tuple[int, ...]]:
    """What is taken along each axis, and the shape of the result."""
    items = list(index) if isinstance(index, tuple) else [index]
    rows = None
    if items and shape and not isinstance(items[0], slice | int) and np.ndim(items[0]) > 0:
        rows, items[0] = _row_numbers(items[0], shape[0]), slice(None)
    for item in items:
        if not isinstance(item, slice | int) and np.ndim(item) > 0:
            raise IndexError("only the first index of a LazyTensor can be a list or an array")
    # A tensor of this shape that takes no memory checks the index, and gives the usual errors.
    result_shape = _core.broadcast_to(False, shape)[tuple(items)].shape
    items = [item for item in items if item is not None]
    at = next((i for i, item in enumerate(items) if item is ...), len(items))
    del items[at : at + 1]
    items[at:at] = [slice(None)] * (len(shape) - len(items))
    picks: list[_Picks] = [_range_of(item, n) for item, n in zip(items, shape, strict=True)]
    if rows is None:
        return picks, result_shape
    return [rows.ravel(), *picks[1:]], (*rows.shape, *result_shape[1:])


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
