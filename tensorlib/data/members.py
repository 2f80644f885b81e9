"""One array of a dataset, and how a batch gets its rows."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Tensor
from .._ragged.container import Ragged
from ..io.lazy import LazyTensor
from ..io.lazy_ragged import LazyRagged
from ..io.slices import Numbers, merged_ranges

Gather = Callable[[Any], Any]

_SAMPLED_ROWS = 8
_TOLERANCE = 1e-3  # floats that are computed anew on another machine may round differently
_LARGEST = 1e100  # so that sums are finite, and JSON can hold them


class Checksum(NamedTuple):
    value: float
    tolerance: float


def not_a_tensor(path: str, error: TypeError | ValueError) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(
        f"batches: {path} is not a tensor: {str(error).rstrip('.')}. "
        "For a list or a column whose rows differ in length, pass ragged() of it"
    )


class ForeignArray:
    """An array of another library, such as h5py, Zarr or Dask, that is read as it is indexed."""

    def __init__(self, array: Any, path: str) -> None:
        self._array, self._path, self.shape = array, path, tuple(array.shape)
        self.dtype = dtype = getattr(array, "dtype", None)
        if self.shape and isinstance(dtype, np.dtype):
            # This refuses a mask, and a dtype that no tensor can hold.
            _core.operand(array[:0] if isinstance(array, np.ndarray) else np.empty(0, dtype))
        self.nbytes = math.prod(self.shape) * getattr(dtype, "itemsize", 8)

    def __len__(self) -> int:
        return int(self.shape[0])

    def read_ranges(self, starts: Numbers, stops: Numbers) -> Tensor:
        return _core.concat([self.take(rows) for rows in map(np.arange, starts, stops)])

    def take(self, rows: Any, *, dtype: Any = None) -> Tensor:
        # h5py wants the numbers ascending and distinct, and all are quickest with a slice.
        wanted, places = np.unique(np.asarray(rows), return_inverse=True)
        start = int(wanted[0]) if wanted.size else 0
        is_run = not wanted.size or wanted[-1] - start + 1 == wanted.size
        part = self._array[slice(start, start + wanted.size) if is_run else wanted]
        # Dask would drop a mask if it were left to convert itself.
        part = part.compute() if hasattr(part, "compute") else part
        try:
            values = _core.operand(part)
        except (TypeError, ValueError) as error:
            raise not_a_tensor(self._path, error) from None
        if values.shape != (wanted.size, *self.shape[1:]):
            raise ValueError(
                f"batches: {self._path} has shape {self.shape}, "
                f"but {wanted.size} of its rows came as shape {values.shape}"
            )
        return _take(values, dtype, places)


Source = Tensor | Ragged | LazyTensor | LazyRagged | ForeignArray


class Member:
    """``gather`` gives rows by their numbers, cast and padded as the caller asked."""

    def __init__(self, source: Source, path: str, dtype: Any, pad: Any) -> None:
        self.source, self.path, self._dtype, self._pad = source, path, dtype, pad
        self.is_stored = not isinstance(source, Tensor | Ragged)
        self.is_thread_safe = not isinstance(source, ForeignArray)  # nothing says that it is
        self._values = source.values if isinstance(source, Ragged | LazyRagged) else source
        self.nbytes = self._values.nbytes
        self.gives_ragged = isinstance(source, Ragged | LazyRagged) and pad is None
        self.gather = _gather_of(source, dtype, pad)
        self._checksums: list[Checksum] | None = None

    def __len__(self) -> int:
        return len(self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self.source, self.path, self._dtype, self._pad)

    def buffered(self, rows: Numbers) -> "Member":
        """A member that has only these rows, in memory. Each run of them is one read."""
        if isinstance(self.source, Tensor | Ragged) or not len(rows):
            return self
        starts, stops, _ = merged_ranges(rows, rows + 1)
        return Member(self.source.read_ranges(starts, stops), self.path, self._dtype, self._pad)

    def description(self) -> str:
        is_ragged = isinstance(self.source, Ragged | LazyRagged)
        dtype = getattr(self._values.dtype, "name", self._values.dtype)
        return f"{self.path}: {'ragged ' * is_ragged}{dtype} {self._values.shape[1:]}"

    def checksums(self) -> list[Checksum]:
        """Of a few rows, by which a state knows its data again."""
        if self._checksums is None or not self.is_stored:  # memory may have changed
            count = min(len(self), _SAMPLED_ROWS)
            numbers = [(2 * i + 1) * len(self) // (2 * count) for i in range(count)]
            rows = _gather_of(self.source, None, None)(np.array(numbers, np.int64))
            self._checksums = [_checksum(rows[i].numpy()) for i in range(count)]
        return self._checksums


def _gather_of(source: Source, dtype: Any, pad: Any) -> Gather:
    if isinstance(source, Tensor):
        return source.__getitem__ if dtype is None else partial(_take, source, dtype)
    if isinstance(source, Ragged) and pad is not None:
        return lambda rows: source.padded(pad, rows=rows, dtype=dtype)
    if isinstance(source, LazyRagged) and pad is not None:
        return lambda rows: source.take(rows).padded(pad, dtype=dtype)
    return partial(source.take, dtype=dtype)


def _take(source: Tensor, dtype: Any, rows: Any) -> Tensor:
    taken: Tensor = source.take(rows, 0, _core.empty(0, source.dtype if dtype is None else dtype))
    return taken


def _checksum(row: np.ndarray[Any, Any]) -> Checksum:
    """Floats are summed with random weights, since plain sums of large rows are all alike."""
    if row.dtype.kind in "biu":
        return Checksum(zlib.crc32(row.tobytes()), 0)
    with np.errstate(all="ignore"):
        values = row.astype(complex if row.dtype.kind == "c" else float).ravel().view(float)
        values = np.nan_to_num(values, posinf=0, neginf=0).clip(-_LARGEST, _LARGEST)
        weights = np.random.RandomState(0).uniform(-1, 1, len(values))  # NumPy keeps this stream
        return Checksum(float(values @ weights), _TOLERANCE * float(np.linalg.norm(values)))


def lengths_of(members: list[Member]) -> Callable[[Numbers], Numbers]:
    """Gives each row's length, added up over the ragged members."""
    sources = [m.source for m in members if isinstance(m.source, Ragged | LazyRagged)]
    if not sources:
        raise ValueError("batches: by_length=True needs a Ragged in the data")
    return partial(_total_lengths, sources)


def _total_lengths(sources: list[Ragged | LazyRagged], rows: Numbers) -> Numbers:
    total = np.zeros(len(rows), np.int64)
    for source in sources:
        if isinstance(source, LazyRagged):
            total += source.lengths_of(rows).numpy()
        else:
            total += (source.offsets[rows + 1] - source.offsets[rows]).numpy()
    return total
