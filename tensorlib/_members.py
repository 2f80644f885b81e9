"""Takes a dataset apart into its arrays, each of which can give its rows by number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Number
from typing import Any

import numpy as np

from . import _core
from ._core import Tensor
from .io.lazy import LazyTensor
from .io.reader import Reader, _LazyList
from .io.records import Record

# What marks an array that is in memory already, or a table of pandas, Polars or Arrow.
_IN_MEMORY = ("__dlpack__", "iloc", "__arrow_c_stream__", "__arrow_c_array__")


class ForeignArray:
    """An array of another library, such as h5py, Zarr or Dask, that is read as it is indexed."""

    def __init__(self, array: Any, path: str) -> None:
        self._array, self._path, self.shape = array, path, tuple(array.shape)
        if self.shape and isinstance(dtype := getattr(array, "dtype", None), np.dtype):
            # This refuses a mask, and a dtype that no tensor can hold.
            _core.operand(array[:0] if isinstance(array, np.ndarray) else np.empty(0, dtype))

    def __getitem__(self, rows: Any) -> Tensor:
        # h5py wants the numbers ascending and distinct, and all are quickest with a slice.
        wanted, places = np.unique(np.asarray(rows), return_inverse=True)
        start = int(wanted[0]) if wanted.size else 0
        is_run = not wanted.size or wanted[-1] - start + 1 == wanted.size
        part = self._array[slice(start, start + wanted.size) if is_run else wanted]
        # Dask would drop a mask if it were left to convert itself.
        values = _core.operand(part.compute() if hasattr(part, "compute") else part)
        if values.shape != (wanted.size, *self.shape[1:]):
            raise ValueError(
                f"batches: {self._path} has shape {self.shape}, "
                f"but {wanted.size} of its rows came as shape {values.shape}"
            )
        return values[places]


Member = Tensor | LazyTensor | ForeignArray
Build = Callable[[Iterator[Any]], Any]  # puts one value for each member into the data's structure


def take_apart(data: Any) -> tuple[list[Member], Build]:
    """There is at least one member, and all have the same number of rows."""
    members: list[tuple[str, Member]] = []
    build = _structure(data, "data", members)
    if not members:
        raise ValueError("batches: data holds no tensor")
    for path, member in members:
        if not member.shape:
            raise ValueError(f"batches: {path} is 0-d, so it has no rows")
    (first, length), *others = ((path, member.shape[0]) for path, member in members)
    for path, rows in others:
        if rows != length:
            raise ValueError(f"batches: {path} has {rows} rows, but {first} has {length}")
    return [member for _, member in members], build


def _structure(data: Any, path: str, members: list[tuple[str, Member]]) -> Build:
    """Adds the members of ``data``, with their paths."""
    if isinstance(data, Reader):
        data = data.root
    if isinstance(data, Mapping):
        parts = {key: _structure(part, f"{path}[{key!r}]", members) for key, part in data.items()}

        def build_dict(values: Iterator[Any]) -> dict[Any, Any]:
            return {key: build(values) for key, build in parts.items()}

        if isinstance(data, Record):
            name = data.type_name
            return lambda values: Record(name, build_dict(values))
        return build_dict
    if isinstance(data, tuple | _LazyList):
        builds = [_structure(part, f"{path}[{i}]", members) for i, part in enumerate(data)]
        make = getattr(type(data), "_make", tuple)
        return lambda values: make([build(values) for build in builds])
    try:
        members.append((path, _member(data, path)))
    except TypeError as error:
        raise TypeError(f"batches: {path} is not a tensor: {error}") from None
    return next


def _member(data: Any, path: str) -> Member:
    if isinstance(data, LazyTensor):
        return data
    shape, kind = getattr(data, "shape", ()), type(data).__name__
    if shape is None or not all(isinstance(extent, Integral) for extent in shape):
        raise TypeError(
            "its shape is not known. In Dask, compute_chunk_sizes() finds an array's, "
            "and to_dask_array(lengths=True) a data frame's"
        )
    if isinstance(data, Sequence) and not isinstance(data, str) and not shape:
        if (isinstance(data, list) and path == "data") or not _holds_only_numbers(data):
            raise TypeError(
                f"a {kind} could hold rows, members or parts of one array. "
                "Pass asarray() of it for rows of numbers, tuple() for members, concat() for parts"
            )
    elif not _converts_cheaply(data):
        if not hasattr(data, "shape"):
            raise TypeError(
                f"a {kind} has no shape, so it cannot be read by rows. "
                "Pass a tuple or dict of its arrays, or asarray() of it to load it whole"
            )
        return ForeignArray(data, path)
    # asarray keeps PyTorch from freeing the memory. The view keeps its shape through a resize.
    return (_core.asarray if hasattr(data, "__dlpack__") else _core.operand)(data)[...]


def _converts_cheaply(data: Any) -> bool:
    """False of what may be on disk, and would be loaded whole."""
    if isinstance(data, np.ndarray):
        return data.dtype.isnative and data.flags.aligned  # or even a mapped file is copied
    if isinstance(data, str | memoryview) or not hasattr(data, "__getitem__"):
        return True
    return any(hasattr(data, name) for name in _IN_MEMORY)


def _holds_only_numbers(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds <= {list, tuple}:
        return all(map(_holds_only_numbers, items))
    return all(issubclass(kind, Number | np.generic) for kind in kinds)
