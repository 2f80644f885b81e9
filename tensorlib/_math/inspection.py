"""What the standard's clients ask about the namespace and its one device."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._core import Tensor
from .dtypes import isdtype

if TYPE_CHECKING:
    from .._core import _Device

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
__array_api_version__ = _VERSIONS[-1]


def _check_device(device: _Device) -> None:
    if device != "cpu":
        _core.empty(0, device=device)  # raises the usual error, unless it is None


class NamespaceInfo:
    """The standard's inspection namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu",)

    def default_dtypes(self, *, device: _Device = None) -> dict[str, np.dtype[Any]]:
        _check_device(device)
        codes = {
            "real floating": "f8",
            "complex floating": "c16",
            "integral": "i8",
            "indexing": "i8",
        }
        return {kind: np.dtype(code) for kind, code in codes.items()}

    def dtypes(self, *, device: _Device = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        """Those that the standard names, which leaves out the floats narrower than float32."""
        _check_device(device)
        integers = [f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)]
        dtypes = map(np.dtype, ["?", *integers, "f4", "f8", "c8", "c16"])
        return {dtype.name: dtype for dtype in dtypes if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """Tells of the devices, dtypes and capabilities that tensorlib has."""
    return NamespaceInfo()


def array_namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(f"api_version is one of {', '.join(_VERSIONS)}, not {api_version!r}")
    return sys.modules["tensorlib"]


def to_device(x: Tensor, /, device: _Device, stream: None = None) -> Tensor:
    _check_device(device)
    if stream is not None:
        raise ValueError("the device 'cpu' has no streams")
    return x
