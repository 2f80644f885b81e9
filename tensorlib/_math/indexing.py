"""Functions that read or write the elements that an index or a mask picks."""

from __future__ import annotations

import cmath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _core
from .._core import Tensor
from .._dtypes import is_bfloat16
from .bridge import Array, numbers, require_math, writable
from .dtypes import can_cast, result_type

if TYPE_CHECKING:
    from .._core import _Casting, _Out

# numpy.add.at is quicker than a gather and a scatter for shorter rows, or for less at a time.
_LONG_ROW = 8
_LARGE_ROUND = 512


def _along_axis(name: str, t: Tensor, indices: Any, axis: int | None) -> tuple[Any, ...]:
    """The index that picks, from each line along an axis, that line's own positions."""
    chosen = _core.operand(indices)
    if chosen.dtype.kind not in "iu":
        raise IndexError(f"{name}: indices must be integers, not {chosen.dtype}")
    if chosen.ndim != (1 if axis is None else t.ndim):
        raise ValueError(f"{name}: indices of shape {chosen.shape} do not suit {t.shape}")
    if axis is None:
        return (chosen,)
    along = normalize_axis_index(axis, t.ndim)
    others = [0 if i == along else extent for i, extent in enumerate(t.shape)]
    index: list[Any] = list(np.indices(others, sparse=True))
    index[along] = chosen
    return tuple(index)


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """From each line along an axis, the elements at that line's own positions."""
    if (result := _core.take_along(x, axis, indices, True)) is not None:
        return result
    t = _core.operand(x)
    index = _along_axis("take_along_axis", t, indices, axis)
    return t.take(index[0]) if axis is None else t[index]


def put_along_axis(x: Any, /, indices: Any, values: Any, axis: int | None) -> None:
    """Writes values to the elements that ``take_along_axis`` would read."""
    if _core.put_along(x, axis, indices, values):
        return
    index = _along_axis("put_along_axis", _core.operand(x), indices, axis)
    t = writable("put_along_axis", x)
    if axis is not None:
        t[index] = values
        return
    whole = t.contiguous()
    whole.ravel()[index] = values
    if not t.is_contiguous():
        t.copy_(whole)


def _pytorch_index(name: str, index: Any) -> Tensor:
    """In PyTorch's functions, positions do not count from the end."""
    chosen = _core.operand(index)
    if chosen.size == 0:
        return chosen.long()
    if chosen.dtype.kind not in "iu":
        raise TypeError(f"{name}: the index must be integers, not {chosen.dtype}")
    if (lowest := int(chosen.min())) < 0:
        raise IndexError(f"{name}: index {lowest} is out of bounds, since it is negative")
    return chosen


def _with_an_axis(t: Tensor) -> Tensor:
    return t if t.ndim else t.view(1)


def gather(input: Any, /, dim: int, index: Any, *, out: _Out = None) -> Tensor:
    """Elements along ``dim``, in the shape of ``index``. Nothing is broadcast."""
    if (result := _core.take_along(input, dim, index, False)) is not None:
        return result if out is None else _core.deliver("gather", result, out)
    t, given = _with_an_axis(_core.operand(input)), _pytorch_index("gather", index)
    along, chosen = normalize_axis_index(dim, t.ndim), _with_an_axis(given)
    if chosen.size == 0:
        return _core.deliver("gather", t.new_empty(given.shape), out)
    others = [axis for axis in range(t.ndim) if axis != along]
    if chosen.ndim != t.ndim or any(chosen.shape[axis] > t.shape[axis] for axis in others):
        raise ValueError(
            f"gather: an index of shape {given.shape} does not suit {t.shape}. It needs as many "
            f"axes, and may be longer only along axis {along}"
        )
    for axis in others:
        t = t.narrow(axis, 0, chosen.shape[axis])
    return _core.deliver("gather", take_along_axis(t, chosen, along).view(given.shape), out)


def index_add_(self: Tensor, /, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Tensor:
    if type(alpha) is int and alpha == 1 and _core.add_along(self, dim, index, source):
        return self
    require_math(self)
    t, addends = _with_an_axis(self), _with_an_axis(_core.operand(source))
    along = normalize_axis_index(dim, t.ndim)
    chosen = _with_an_axis(_pytorch_index("index_add_", index))
    if chosen.ndim != 1:
        raise IndexError(f"index_add_: the index must be a vector, not of shape {chosen.shape}")
    if addends.dtype != t.dtype:
        raise TypeError(f"index_add_: the source is {addends.dtype}, but the target is {t.dtype}")
    if addends.shape != (shape := (*t.shape[:along], len(chosen), *t.shape[along + 1 :])):
        raise ValueError(f"index_add_: the source must have shape {shape}, not {addends.shape}")
    if chosen.size and (highest := int(chosen.max())) >= t.shape[along]:
        raise IndexError(
            f"index_add_: index {highest} is out of bounds for axis {along} of shape {t.shape}"
        )
    rows, addends = t.swapaxes(0, along), _core.from_numpy(numbers(addends)).swapaxes(0, along)
    if alpha != 1:
        addends = _core.multiply(addends, alpha, addends.new_empty(addends.shape))
    if _core.add_along(rows, 0, chosen, addends):
        return self
    # The sums are made in a copy, so that an error on the way changes nothing.
    touched: Any = slice(None)
    slots = chosen.long().numpy()
    if len(slots) < len(rows):
        touched, slots = np.unique(slots, return_inverse=True)
    totals = rows[touched].astype(np.float32 if is_bfloat16(t.dtype) else t.dtype)
    _add_rows(totals, slots, addends)
    rows[touched] = totals
    return self


def _add_rows(totals: Tensor, slots: Array, addends: Tensor) -> None:
    """Adds each row to its slot, in order. A round adds at most one row to each slot."""
    if _core.add_along(totals, 0, slots, addends):
        return
    if addends.size >= max(_LONG_ROW * len(slots), 1):
        counts = np.bincount(slots)
        if addends.size >= _LARGE_ROUND * counts.max():
            order, ends = np.argsort(slots, kind="stable"), counts.cumsum()
            waiting = np.flatnonzero(counts)
            while waiting.size:
                totals[waiting] += addends[order[ends[waiting] - counts[waiting]]]
                counts[waiting] -= 1
                waiting = waiting[counts[waiting] > 0]
            return
    np.add.at(totals.numpy(), slots, addends.numpy())


def _mask_for(name: str, t: Tensor, mask: Any) -> Tensor:
    given = _core.operand(mask)
    if given.dtype != np.bool:
        raise TypeError(f"{name}: the mask must be bool, not {given.dtype}")
    return _core.broadcast_to(given, t.shape)


def masked_fill_(self: Tensor, /, mask: Any, value: Any) -> Tensor:
    if type(value) in (bool, int, float) and _core.copy_where(self, value, mask):
        return self
    chosen = _mask_for("masked_fill_", self, mask)
    if type(value) not in (bool, int, float, complex):
        given = _core.operand(value)
        if given.ndim:
            raise ValueError(f"masked_fill_ takes one value, not shape {given.shape}")
        value = given.item()
    with np.errstate(over="ignore"):
        fill = _core.tensor(value, self.dtype)
    if cmath.isfinite(value) and not cmath.isfinite(fill.item()):
        raise OverflowError(f"masked_fill_: {value} is out of bounds for {self.dtype}")
    self[chosen] = fill
    return self


def copyto(dst: Any, src: Any, casting: _Casting = "same_kind", where: Any = True) -> None:
    """Broadcasts ``src`` into ``dst``: everywhere, or where a mask is true."""
    if casting == "same_kind" and _core.copy_where(dst, src, where):
        return
    t = writable("copyto", dst)
    if type(src) in (int, float, complex):
        src = _core.tensor(src, result_type(t, src))
    source = _core.operand(src)
    if not can_cast(source, t.dtype, casting):
        raise TypeError(f"copyto: cannot cast {source.dtype} to {t.dtype} by the rule {casting!r}")
    if where is True:
        t.copy_(source)
        return
    chosen = _mask_for("copyto", t, where)
    while source.ndim > t.ndim and len(source) == 1:
        source = source.squeeze(0)
    if not _core.copy_where(t, source, chosen):
        t[chosen] = _core.broadcast_to(source, t.shape)[chosen] if source.ndim else source
