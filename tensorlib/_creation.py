"""``linspace``, and the arguments of the ``*_like`` functions that are written in Python."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from . import _core
from ._core import Tensor

if TYPE_CHECKING:
    from ._core import _Device, _DType, _Shape

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def checked_dtype(dtype: _DType, device: _Device, out: Tensor | None) -> np.dtype[Any] | None:
    """The dtype that the arguments ask for, if any. Refuses bad ones before any work is done."""
    shape = out.shape if isinstance(out, Tensor) else ()
    probe = _core.empty(shape, dtype=dtype, device=device, out=out)
    if out is not None and out.readonly:
        out.zero_()  # raises the usual error
    return None if dtype is None and out is None else probe.dtype


def _is_modest(bound: Any) -> bool:
    """True of a real number that is finite even in float32."""
    return type(bound) in (int, float, np.float64) and abs(bound) < 2**63


def linspace(
    start: Any,
    stop: Any,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: _DType = None,
    axis: SupportsIndex = 0,
    *,
    device: _Device = None,
    out: Tensor | None = None,
) -> Any:
    """``num`` evenly spaced values from ``start`` to ``stop``; with ``retstep``, also the step."""
    if not (dtype is None and device is None and out is None):
        dtype = checked_dtype(dtype, device, out)
    count, step = index(num), 0.0
    is_float = dtype is None or dtype is _FLOAT64 or dtype is _FLOAT32
    if is_float and 1 < count < 2**63 and axis == 0 and _is_modest(start) and _is_modest(stop):
        step = (float(stop) - float(start)) / (count - 1 if endpoint else count)
    if step:
        result = _core.spaced(start, step, count, dtype is _FLOAT32)
        if endpoint:
            result[-1] = float(stop)
    else:
        first, last = _core.plain((start, stop))
        values, step = np.linspace(first, last, num, endpoint, retstep=True, dtype=dtype, axis=axis)
        result = _core.adopt(values)
    if out is not None:
        result = _core.full(result.shape, result, out=out)
    return (result, _core.tensor(step)) if retstep else result


def shape_and_dtype_like(
    x: Any, dtype: _DType, shape: _Shape | None, out: Tensor | None
) -> tuple[_Shape, _DType]:
    model = _core.operand(x)
    own_dtype = model.dtype if dtype is None and out is None else dtype
    return model.shape if shape is None else shape, own_dtype
