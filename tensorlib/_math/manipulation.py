"""Functions that rearrange elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _core
from .._core import Tensor

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._core import _Casting, _DType, _Order, _Shape


def reshape(x: Any, /, shape: _Shape, order: _Order = "C", *, copy: bool | None = None) -> Tensor:
    """The elements in another shape: a view if possible, unless ``copy`` says otherwise."""
    return (_core.operand(x) if copy else _core.asarray(x)).reshape(shape, order=order, copy=copy)


def squeeze(x: Any, /, axis: _Shape | None = None) -> Tensor:
    """A view without the given axes of extent 1, or without all such."""
    return _core.asarray(x).squeeze(axis)


def flip(x: Any, /, axis: _Shape | None = None) -> Tensor:
    """A view with the given axes reversed, or all."""
    return _core.asarray(x).flip(axis)


def permute_dims(x: Any, /, axes: _Shape | None = None) -> Tensor:
    """A view with the axes in the given order, or reversed."""
    t = _core.asarray(x)
    return t.T if axes is None else t.permute(axes)


transpose = permute_dims


def matrix_transpose(x: Any, /) -> Tensor:
    """A view with the last two axes swapped."""
    return _core.asarray(x).mT


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """Views of one shape. Those that repeat elements are read-only."""
    tensors = [_core.asarray(x) for x in arrays]
    shape = _core.broadcast_shapes(*(t.shape for t in tensors))
    return tuple(t[...] if t.shape == shape else _core.broadcast_to(t, shape) for t in tensors)


def ascontiguousarray(x: Any, /, dtype: _DType = None) -> Tensor:
    """A contiguous tensor of at least one axis: the same memory if possible, else a copy."""
    if type(x) is Tensor and dtype is None and x.ndim:
        return x.contiguous()
    if isinstance(x, list | tuple | int | float | complex):
        t = _core.tensor(x, dtype)
    else:
        t = _core.operand(x)
        wanted = t.dtype if dtype is None else _core.dtype(dtype)
        t = _core.asarray(x) if t.is_contiguous() and wanted == t.dtype else t.astype(wanted)
    return t if t.ndim else t.view(1)


def hstack(tup: Iterable[Any], *, dtype: _DType = None, casting: _Casting = "same_kind") -> Tensor:
    """Joined along axis 1, or end to end if they are vectors or numbers."""
    parts = [t if t.ndim else t.view(1) for t in map(_core.operand, tup)]
    axis = 1 if parts and parts[0].ndim > 1 else 0
    return _core.concat(parts, axis, dtype=dtype, casting=casting)


def vstack(tup: Iterable[Any], *, dtype: _DType = None, casting: _Casting = "same_kind") -> Tensor:
    """Joined along axis 0. A vector counts as a row."""
    parts = [t if t.ndim > 1 else t.view(1, t.size) for t in map(_core.operand, tup)]
    return _core.concat(parts, dtype=dtype, casting=casting)


def column_stack(tup: Iterable[Any]) -> Tensor:
    """Joined along axis 1. A vector counts as a column."""
    parts = [t if t.ndim > 1 else t.view(t.size, 1) for t in map(_core.operand, tup)]
    return _core.concat(parts, 1)
