"""Random tensors. The extension draws them, and this adds the ``*_like`` forms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

from ._core import Tensor, rand, randint, randn, randperm
from ._creation import shape_and_dtype_like

if TYPE_CHECKING:
    from numpy.random import Generator

    from ._core import _Device, _DType

__all__ = ["rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm"]


def rand_like(
    x: Any,
    /,
    dtype: _DType = None,
    *,
    device: _Device = None,
    out: Tensor | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """``rand`` with the shape and dtype of ``x``."""
    shape, dtype = shape_and_dtype_like(x, dtype, None, out)
    return rand(shape, dtype=dtype, device=device, out=out, generator=generator)


def randn_like(
    x: Any,
    /,
    dtype: _DType = None,
    *,
    device: _Device = None,
    out: Tensor | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """``randn`` with the shape and dtype of ``x``."""
    shape, dtype = shape_and_dtype_like(x, dtype, None, out)
    return randn(shape, dtype=dtype, device=device, out=out, generator=generator)


def randint_like(
    x: Any,
    /,
    low: SupportsIndex,
    high: SupportsIndex | None = None,
    dtype: _DType = None,
    *,
    device: _Device = None,
    out: Tensor | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """``randint`` with the shape and dtype of ``x``."""
    shape, dtype = shape_and_dtype_like(x, dtype, None, out)
    return randint(low, high, shape, dtype, device=device, out=out, generator=generator)
