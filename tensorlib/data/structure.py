"""Takes a dataset apart into its members, and puts a batch together in the same way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from numbers import Integral, Number
from typing import Any

import numpy as np

from .. import _core
from .._ragged.building import ragged
from .._ragged.container import Ragged
from ..io.lazy import LazyTensor
from ..io.lazy_ragged import LazyRagged
from ..io.reader import Reader, _LazyList
from ..io.records import Record
from .members import ForeignArray, Member, Source, not_a_tensor

# What marks an array that is in memory already, or a table of pandas, Polars or Arrow.
_IN_MEMORY = ("__dlpack__", "iloc", "__arrow_c_stream__", "__arrow_c_array__")

# Takes the values of each member, batch after batch, and gives batches with the data's structure.
Build = Callable[[Iterator[Iterator[Any]]], Iterator[Any]]


def take_apart(data: Any, dtype: Any, pad: Any) -> tuple[list[Member], Build]:
    """There is at least one member, and all have the same number of rows."""
    members: list[Member] = []
    build = _structure(data, "data", dtype, pad, members)
    if not members:
        raise ValueError("batches: data holds no tensor")
    first, *others = members
    for other in others:
        if len(other) != len(first):
            raise ValueError(
                f"batches: {other.path} has {len(other)} rows, but {first.path} has {len(first)}"
            )
    return members, build


def _structure(data: Any, path: str, dtype: Any, pad: Any, members: list[Member]) -> Build:
    """Adds the members of ``data``."""
    if isinstance(data, Reader):
        data = data.root
    if not isinstance(data, Mapping | tuple | _LazyList):
        members.append(_member(data, path, dtype, pad))
        return next
    keys = list(data) if isinstance(data, Mapping) else range(len(data))
    dtypes, pads = _spread("dtype", dtype, data, path), _spread("pad", pad, data, path)
    builds = [
        _structure(data[key], f"{path}[{key!r}]", its_dtype, its_pad, members)
        for key, its_dtype, its_pad in zip(keys, dtypes, pads, strict=True)
    ]
    make: Any = getattr(type(data), "_make", tuple)
    if isinstance(data, Mapping):
        make = partial(Record, data.type_name) if isinstance(data, Record) else dict
    return partial(_build, make, keys if isinstance(data, Mapping) else None, builds)


def _build(
    make: Any, keys: Any, builds: list[Build], columns: Iterator[Iterator[Any]]
) -> Iterator[Any]:
    parts = zip(*[build(columns) for build in builds], strict=False) if builds else repeat(())
    return map(make, parts if keys is None else map(zip, repeat(keys), parts))


def _spread(name: str, option: Any, data: Any, path: str) -> list[Any]:
    """An option's value for each part of the data. A dict may leave some of them out."""
    if isinstance(option, Mapping):
        is_keyed = isinstance(data, Mapping)
        keys = list(data if is_keyed else getattr(data, "_fields", range(len(data))))
        if unknown := [key for key in option if key not in keys]:
            raise ValueError(f"batches: {name} has the key {unknown[0]!r}, but {path} has {keys}")
        return [option.get(key) for key in keys]
    if not isinstance(option, tuple | list):
        return [option] * len(data)
    if isinstance(data, Mapping) or len(option) != len(data):
        wanted = "a dict" if isinstance(data, Mapping) else f"{len(data)} values"
        raise ValueError(f"batches: {path} needs {wanted} for {name}, not {option!r}")
    return list(option)


def _member(data: Any, path: str, dtype: Any, pad: Any) -> Member:
    try:
        source = _source(data, path)
    except (TypeError, ValueError) as error:
        raise not_a_tensor(path, error) from None
    if not isinstance(source, Ragged | LazyRagged) and not source.shape:
        raise ValueError(f"batches: {path} is 0-d, so it has no rows")
    for name, option in (("dtype", dtype), ("pad", pad)):
        if isinstance(option, Mapping | tuple | list):
            raise ValueError(f"batches: {path} is one array, but its {name} is {option!r}")
    member = Member(source, path, None if dtype is None else _core.dtype(dtype), pad)
    if pad is not None and isinstance(source, Ragged | LazyRagged):
        no_rows = member.gather(np.arange(0))  # refuses a value that the dtype cannot hold
        if isinstance(pad, bool) and no_rows.dtype != bool:
            raise TypeError(f"batches: pad is the number to fill rows with, or None, not {pad}")
    return member


def _source(data: Any, path: str) -> Source:
    if isinstance(data, LazyTensor | Ragged | LazyRagged):
        return data
    if getattr(data, "is_nested", False) is True:  # PyTorch's
        return ragged(data)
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
