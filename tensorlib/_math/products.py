"""Matrix and vector products, by NumPy's BLAS."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._core import Tensor, result_type
from .._dtypes import is_from_ml_dtypes
from .bridge import Array, computed, flat, store_in_place, view
from .dtypes import can_cast

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._core import _Casting, _DType, _Out


def matmul_with_keywords(x1: Any, x2: Any, /, out: _Out = None, **kwargs: Any) -> Tensor:
    return _core.deliver("matmul", computed(np.matmul, (x1, x2), **kwargs), out)


def matmul_in_place(x1: Tensor, x2: Any) -> Tensor:
    return store_in_place("@=", _core.matmul(x1, x2), x1)


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """The sum of products over the last and first ``axes`` axes, or over two lists of axes."""
    return computed(np.tensordot, (x1, x2), axes)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of ``conj(x1) * x2`` along an axis."""
    return computed(np.vecdot, (x1, x2), axis=axis)


def outer(a: Any, b: Any, out: _Out = None) -> Tensor:
    """The product of each element of ``a`` with each of ``b``, both flattened."""
    return _core.multiply(flat(a).unsqueeze(1), flat(b), out)


def einsum(
    *operands: Any,
    out: _Out = None,
    dtype: _DType = None,
    casting: _Casting = "safe",
    optimize: Any = False,
) -> Tensor:
    """Sums of products in Einstein's notation. What only rearranges one operand is a view."""
    has_subscripts = bool(operands) and isinstance(operands[0], str)
    if has_subscripts and out is None and dtype is None and casting == "safe" and not optimize:
        if len(operands) != 2:
            return computed(partial(np.einsum, operands[0]), operands[1:])
        if not is_from_ml_dtypes((array := view(operands[1])).dtype):
            answer = np.einsum(operands[0], array)
            return _core.from_numpy(answer) if answer.base is array else _core.adopt(answer)
    places = slice(1, None) if has_subscripts else slice(0, -1, 2)
    tensors = tuple(map(_core.operand, operands[places]))

    def call(*arrays: Array, **options: Any) -> Any:
        arguments = list(operands)
        arguments[places] = arrays
        return np.einsum(*arguments, **options)

    if len(tensors) == 1 and out is None and dtype is None:
        probe = np.zeros((1,) * tensors[0].ndim)  # NumPy knows which subscripts give a view
        if np.may_share_memory(call(probe), probe):
            return _core.from_numpy(call(view(tensors[0])))
    options = {"casting": casting, "optimize": optimize}
    if not isinstance(out, Tensor | np.ndarray):
        return _core.deliver("einsum", computed(call, tensors, dtype=dtype, **options), out)
    wide = result_type(*tensors, out) if dtype is None else _core.dtype(dtype)
    if not can_cast(wide, out.dtype, casting):
        raise TypeError(f"einsum: cannot cast {wide} to {out.dtype} by the rule {casting!r}")
    result = computed(call, tensors, dtype=wide, **options)
    return _core.deliver("einsum", result.to(out.dtype), out)
