"""Calls NumPy on views of tensors, and takes its results over without a copy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._core import Tensor
from .._dtypes import is_bfloat16, is_storage_only
from .dtypes import result_type

Array = np.ndarray[Any, Any]


def view(x: Any) -> Array:
    """For functions that only move elements, which every dtype allows."""
    return _core.operand(x).numpy()


def flat(x: Any) -> Tensor:
    """The elements in C order, to be read. A copy made here is not one for ``copy_guard``."""
    t = _core.operand(x)
    return t if t.ndim == 1 else t.contiguous().ravel()


def writable(name: str, x: Any) -> Tensor:
    """A tensor over the memory of ``x``, which is about to be changed."""
    if isinstance(x, list | tuple | int | float | complex | np.generic):
        raise TypeError(f"{name} writes to a tensor or an array, not to a {type(x).__name__}")
    return _core.target(x)


def require_math(x: Any) -> None:
    if isinstance(x, Tensor) and is_storage_only(x.dtype):
        raise TypeError(f"{x.dtype} can be stored, viewed and cast only. Use float() first")


def numbers(x: Any) -> Array:
    """For functions that compute. They get bfloat16 as float32."""
    t = _core.operand(x)
    require_math(t)
    return (t.float() if is_bfloat16(t.dtype) else t).numpy()


def positions(x: Any) -> Array:
    """NumPy refuses uint64 where it wants indices or counts, and [] is not float."""
    array = view(x)
    if array.dtype != np.uint64 and array.size:
        return array
    return np.minimum(array, 2**63 - 1).astype(np.int64)


def compute(
    function: Callable[..., Any], operands: tuple[Any, ...], *more: Any, **options: Any
) -> Any:
    """``function(*operands, *more, **options)`` as a tensor, or a tuple of them.

    What is computed from bfloat16 is rounded back to it, once.
    """
    tensors = [_core.operand(x) for x in operands]
    rounds = any(is_bfloat16(t.dtype) for t in tensors) and is_bfloat16(result_type(*tensors))
    if options.get("dtype") is not None:
        options["dtype"] = _core.dtype(options["dtype"])
        if rounds := is_bfloat16(options["dtype"]):
            tensors, options["dtype"] = [t.bfloat16() for t in tensors], np.float32

    def adopted(part: Any) -> Tensor:
        t = _core.adopt(part)
        return t.bfloat16() if rounds and t.dtype == np.float32 else t

    options = {name: _core.plain(value) for name, value in options.items()}
    result = function(*map(numbers, tensors), *_core.plain(more), **options)
    if isinstance(result, tuple):
        return getattr(type(result), "_make", tuple)(map(adopted, result))
    return adopted(result)


def computed(
    function: Callable[..., Any], operands: tuple[Any, ...], *more: Any, **options: Any
) -> Tensor:
    """``compute``, for a function that has one result."""
    result: Tensor = compute(function, operands, *more, **options)
    return result


def store_in_place(symbol: str, result: Tensor, target: Tensor) -> Tensor:
    """Ends an operator such as ``@=``, which never resizes its target."""
    if result.shape != target.shape:
        raise ValueError(
            f"{symbol}: the result has shape {result.shape}, but its target has {target.shape}"
        )
    return _core.deliver(symbol, result, target)
