"""View functions that are short to write with the Tensor methods."""

from collections.abc import Sequence
from itertools import pairwise
from operator import index
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from . import _core
from ._core import Tensor

_Axes = int | Sequence[int]


def moveaxis(x: Any, /, source: _Axes, destination: _Axes) -> Tensor:
    """A view with the ``source`` axes at the ``destination`` positions, the rest in order."""
    t = _core.asarray(x)
    ndim = t.ndim  # once, since another thread may resize it
    sources = normalize_axis_tuple(source, ndim, "source")
    destinations = normalize_axis_tuple(destination, ndim, "destination")
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {len(sources)} source axes, {len(destinations)} destinations")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(ndim) if axis not in sources)
    return t.permute([moved[place] if place in moved else next(others) for place in range(ndim)])


def expand_dims(x: Any, /, axis: _Axes = 0) -> Tensor:
    """A view with new axes of extent 1 at the given positions of the result."""
    t = _core.asarray(x)[...]
    added = len(axis) if isinstance(axis, Sequence) else 1
    for position in sorted(normalize_axis_tuple(axis, t.ndim + added)):
        t = t.unsqueeze(position)
    return t


def split(
    x: Any, /, indices_or_sections: SupportsIndex | Sequence[SupportsIndex], axis: int = 0
) -> list[Tensor]:
    """Views of a number of equal parts along an axis, or of the parts between indices."""
    t = _core.asarray(x)
    axis = normalize_axis_index(axis, t.ndim)
    extent = t.shape[axis]
    cuts = _core.plain(indices_or_sections)
    if np.ndim(cuts) == 0:
        sections = index(cuts)
        if sections < 1 or extent % sections:
            raise ValueError(
                f"cannot split axis {axis} of shape {t.shape} into {sections} equal parts. "
                "array_split, or a list of indices, makes unequal ones"
            )
        cuts = [extent // sections * part for part in range(1, sections)]
    before = (slice(None),) * axis
    return [t[(*before, slice(start, stop))] for start, stop in pairwise([0, *cuts, extent])]


def array_split(
    x: Any, /, indices_or_sections: SupportsIndex | Sequence[SupportsIndex], axis: int = 0
) -> list[Tensor]:
    """As ``split``, but if the parts cannot be equal, the first ones are longer by 1."""
    t = _core.asarray(x)
    cuts = _core.plain(indices_or_sections)
    if np.ndim(cuts) == 0:
        sections = index(cuts)
        if sections < 1:
            raise ValueError(f"array_split needs at least 1 part, not {sections}")
        length, longer = divmod(t.shape[normalize_axis_index(axis, t.ndim)], sections)
        cuts = [length * part + min(part, longer) for part in range(1, sections)]
    return split(t, cuts, axis)


def chunk(input: Any, /, chunks: SupportsIndex, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most ``chunks`` parts. All but the last have the same length."""
    t, count = _core.asarray(input), index(chunks)
    if count < 1:
        raise ValueError(f"chunk needs at least 1 part, not {count}")
    extent = t.shape[normalize_axis_index(dim, t.ndim)]
    length = -(-extent // count)
    return tuple(split(t, list(range(length, extent, length)) if extent else count, dim))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along an axis, without that axis."""
    t = _core.asarray(x)
    if t.ndim == 0:
        raise ValueError("unstack needs at least 1 dimension")
    t = moveaxis(t, axis, 0)
    return tuple(t[position, ...] for position in range(len(t)))


def shares_memory(a: Any, b: Any, /) -> bool:
    """True if any byte is in an element of both. Exact; takes anything that ``asarray`` takes."""
    return np.shares_memory(_as_it_lies(a), _as_it_lies(b))


def _as_it_lies(x: Any) -> np.ndarray[Any, Any]:
    """NumPy leaves swapped memory in place, where a tensor would be a copy."""
    is_dlpack_only = hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray)
    return _core.source(x).numpy() if is_dlpack_only or isinstance(x, bytes) else np.asarray(x)
