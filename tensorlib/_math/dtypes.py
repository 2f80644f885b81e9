"""Questions about dtypes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._core import Tensor
from .._core import result_type as result_type
from .._dtypes import is_from_ml_dtypes

if TYPE_CHECKING:
    from .._core import _Casting, _Device, _DType


def _with_a_kind(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy does not know that those of ml_dtypes are floats."""
    return np.dtype(np.float16) if is_from_ml_dtypes(dtype) else dtype


def astype(x: Any, dtype: _DType, /, *, copy: bool = True, device: _Device = None) -> Tensor:
    """A contiguous copy in another dtype. With ``copy=False``, ``x`` if it has that dtype."""
    return _core.asarray(_core.operand(x) if copy else x, device=device).astype(dtype, copy=copy)


def can_cast(from_: Any, to: _DType, /, casting: _Casting = "safe") -> bool:
    """True if the rule allows the cast; by default, if it is a promotion."""
    source, target = result_type(from_), _core.dtype(to)
    if casting == "same_kind":
        source, target = _with_a_kind(source), _with_a_kind(target)
    return np.can_cast(source, target, casting)


def isdtype(dtype: _DType, kind: Any) -> bool:
    """True if ``dtype`` is ``kind``: a dtype, a name such as "integral", or a tuple of these."""
    own = _core.dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(own, one) for one in kind)
    if isinstance(kind, str):
        return np.isdtype(_with_a_kind(own), kind)
    return bool(own == _core.dtype(kind))


class FloatInfo:
    """A float dtype's limits as Python numbers. Other attributes are those of ``numpy.finfo``."""

    def __init__(self, info: np.finfo[Any]) -> None:
        self._info = info
        self.bits, self.dtype = int(info.bits), info.dtype
        self.eps, self.smallest_normal = float(info.eps), float(info.smallest_normal)
        self.min, self.max = float(info.min), float(info.max)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._info, name)

    def __repr__(self) -> str:
        return repr(self._info)


_FLOAT_INFOS: dict[np.dtype[Any], FloatInfo] = {}


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float or complex dtype, or of a tensor's."""
    dtype = result_type(type)
    if dtype not in _FLOAT_INFOS:
        library = __import__("ml_dtypes") if is_from_ml_dtypes(dtype) else np
        _FLOAT_INFOS[dtype] = FloatInfo(library.finfo(dtype))
    return _FLOAT_INFOS[dtype]


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype, or of a tensor's."""
    return np.iinfo(result_type(type))
