"""ragged: makes a Ragged from a list of rows, or from another library's."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from .. import _core
from .._core import Tensor
from . import arrow
from .container import Ragged

_REFUSALS = (TypeError, OverflowError, ValueError)


def ragged(rows: Any, dtype: Any = None) -> Ragged:
    """A Ragged of ``rows``: sequences or arrays that differ only in their length.

    A list of rows is copied. An Arrow list array, a column of polars or of Hugging Face datasets,
    and PyTorch's jagged tensor share their values where they can.
    """
    dtype = None if dtype is None else _core.dtype(dtype)
    if (whole := _from_library(rows, dtype)) is None:
        return _from_rows(rows, dtype)
    if dtype is None or dtype == whole.dtype:
        return whole
    _check_range([whole.values], dtype)
    return Ragged._of(whole.values.astype(dtype), whole._offsets)


def _from_library(rows: Any, dtype: Any) -> Ragged | None:
    """None unless ``rows`` has values and offsets already. ``dtype`` is only a hint."""
    if isinstance(rows, Ragged):
        return rows
    if hasattr(type(rows), "_as_ragged"):  # one in a file
        return ragged(rows._as_ragged())
    torch_tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(rows, torch_tensor) and rows.is_nested:
        return _from_nested(rows)
    column = arrow.column_of(rows)
    return None if column is None else _join(arrow.chunks_of(column), dtype)


def _from_nested(nested: Any) -> Ragged:
    nested = nested.detach().cpu()
    if nested.layout != sys.modules["torch"].jagged:
        return _from_rows(nested.unbind(), None)
    if nested._ragged_idx != 1:
        raise TypeError(
            f"this jagged tensor is ragged along axis {nested._ragged_idx}, and a Ragged along "
            f"axis 1. Use its transpose(1, {nested._ragged_idx})"
        )
    if nested.lengths() is None:
        return Ragged(nested.values(), nested.offsets())
    # Its rows may have gaps between them, which these offsets make rows too.
    starts = _core.tensor(nested.offsets()[:-1], "int64")
    bounds = _core.zeros(2 * len(starts) + 1, "int64")
    bounds[:-1:2], bounds[1::2] = starts, starts + _core.operand(nested.lengths())
    rows = np.arange(0, 2 * len(starts), 2)
    return Ragged._of(*_core.take_rows(_core.operand(nested.values()), bounds, rows, None))


def _join(parts: Sequence[Ragged], dtype: Any = None) -> Ragged:
    """The rows of all parts. Their values are copied, unless only one part has any."""
    offsets = offsets_of(_core.concat([part.lengths for part in parts]))
    values = [part.values for part in parts if len(part.values)] or [parts[0].values]
    if len(values) == 1:
        return Ragged._of(values[0], offsets)
    return Ragged._of(_concat(values, dtype), offsets)


def _concat(arrays: Sequence[Any], dtype: Any) -> Tensor:
    _check_range(arrays, dtype)
    return _core.concat(arrays, dtype=dtype, casting="unsafe")


def _check_range(arrays: Sequence[Any], dtype: Any) -> None:
    """A cast would wrap a token's number round, and so make another token of it."""
    if dtype is None or dtype.kind not in "iu":
        return
    for source in {array.dtype for array in arrays}:
        if source.kind not in "iu" or np.can_cast(source, dtype):
            continue
        alike = [array for array in arrays if array.dtype == source]
        values = _core.concat(alike) if len(alike) > 1 else alike[0]
        for extreme in (int(values.min()), int(values.max())) if values.size else ():
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise OverflowError(f"{extreme} is out of bounds for {dtype}")


def offsets_of(lengths: Any) -> Tensor:
    offsets = _core.zeros(len(lengths) + 1, "int64")
    np.cumsum(np.asarray(lengths, np.int64), out=offsets.numpy()[1:])
    return offsets


def _from_rows(given: Any, dtype: Any) -> Ragged:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable | Tensor):
        raise TypeError(f"ragged takes a list of rows, not {type(given).__name__}")
    rows = tuple(given)
    kinds = set(map(type, rows))
    with suppress(*_REFUSALS):  # the slow way finds the row that is at fault
        if kinds <= {list, tuple}:
            return _from_lists(rows, dtype)
        if kinds <= {np.ndarray, Tensor}:
            return _from_arrays(rows, dtype)
    arrays = [_array_of(row, number, dtype) for number, row in enumerate(rows)]
    _check_shapes(arrays)
    return _from_arrays(arrays, dtype)


def _from_lists(rows: tuple[Any, ...], dtype: Any) -> Ragged:
    offsets = offsets_of(list(map(len, rows)))
    total = int(offsets[-1])
    values = _core.join_int_rows(rows, total, dtype) if total else None
    if values is None:
        values = _core.tensor(list(chain.from_iterable(rows)), dtype)
    return Ragged._stored(values, offsets)


def _from_arrays(arrays: Sequence[Any], dtype: Any) -> Ragged:
    """An empty vector, such as ``[]``, goes with any dtype and any trailing shape."""
    shaped = [array for array in arrays if array.shape != (0,)]
    return Ragged._stored(_concat(shaped or arrays, dtype), offsets_of(list(map(len, arrays))))


def _array_of(row: Any, number: int, dtype: Any) -> Tensor:
    if row is None or isinstance(row, str):
        kind = "None" if row is None else "text"
        raise TypeError(f"ragged: row {number} is {kind}, and not a sequence of numbers")
    try:
        array = _core.tensor(row, dtype) if isinstance(row, list | tuple) else _core.operand(row)
        _check_range([array], dtype)
    except _REFUSALS as error:
        refusal = next(refusal for refusal in _REFUSALS if isinstance(error, refusal))
        raise refusal(f"ragged: row {number}: {error}") from None
    if array.ndim == 0:
        raise ValueError(f"ragged: row {number} is one number, and not a sequence of them")
    return array


def _check_shapes(arrays: list[Tensor]) -> None:
    shaped = {number: array for number, array in enumerate(arrays) if array.shape != (0,)}
    first = next(iter(shaped), 0)
    trailing = arrays[first].shape[1:]
    for number, array in shaped.items():
        if array.shape[1:] != trailing:
            raise ValueError(
                f"ragged: row {number} has shape {array.shape}, but row {first} has "
                f"{arrays[first].shape}. Rows may differ only along their first axis"
            )
