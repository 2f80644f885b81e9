"""Whether two arrays are views of the same memory."""

from typing import Any

import numpy as np

from . import _core
from ._core import Tensor


def shares_memory(a: Any, b: Any, /) -> bool:
    """True if any byte is in an element of both. Exact; takes anything that ``asarray`` takes."""
    return np.shares_memory(_as_it_lies(a), _as_it_lies(b))


def _as_it_lies(x: Any) -> np.ndarray[Any, Any]:
    """NumPy leaves swapped memory in place, where a tensor would be a copy."""
    if type(x) is Tensor:
        return x.numpy()
    is_dlpack_only = hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray)
    return _core.source(x).numpy() if is_dlpack_only or isinstance(x, bytes) else np.asarray(x)
