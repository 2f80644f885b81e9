"""Kinds of dtypes. The list of them is the extension's, and nothing here imports ml_dtypes."""

from typing import Any

import numpy as np

from . import _core
from ._core import is_from_ml_dtypes as is_from_ml_dtypes


def named(name: str) -> np.dtype[Any] | None:
    """The dtype that has exactly this name, if tensorlib holds it."""
    # np.dtype parses a whole language, and warns about parts of it.
    is_word = name.isascii() and name.isidentifier()
    if not (is_word and name.startswith(("bool", "int", "uint", "float", "bfloat", "complex"))):
        return None
    try:
        dtype = _core.dtype(name)
    except TypeError:
        return None
    return dtype if dtype.name == name else None


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and is_from_ml_dtypes(dtype)


def is_storage_only(dtype: np.dtype[Any]) -> bool:
    """True of those, such as float8, that can be stored, viewed and cast but have no math."""
    return dtype.itemsize == 1 and is_from_ml_dtypes(dtype)
