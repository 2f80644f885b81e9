"""Dtypes as NumPy's files and pickles spell them, and lists for the arrays that are no tensors."""

import re
import sys
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any

import numpy as np

from ... import _core
from ..._core import FormatError
from ..trees import Unsupported

_NUMERIC = re.compile(r"[biufc][0-9]{1,2}|[?bBhHiIlLqQefdFD]|(?:u?int|b?float|complex)\w*|bool_?")
_SIZED = re.compile(r"[<>=|]?([biufcmMSaUV])([0-9]{1,8})(?:\[\w+\])?")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[0-9]{1,18}|[][()]""", re.DOTALL)
_KINDS = {"U": "string", "S": "string", "a": "string", "O": "object", "M": "datetime"}
_KINDS |= {"m": "timedelta", "V": "raw", "[": "structured", "(": "structured"}
_MAX_FIELD_NESTING = 32


def dtype_of(descr: str) -> tuple[np.dtype[Any] | Unsupported, bool]:
    """A dtype as NumPy spells it, and whether it is big-endian."""
    name = descr[1:] if descr.startswith(("<", ">", "=", "|")) else descr
    # np.dtype parses a whole language, and warns about parts of it.
    if _NUMERIC.fullmatch(name) or name in ("double", "single", "half"):
        try:
            return _core.dtype(name), descr.startswith(">")
        except TypeError:
            pass
    kind = "" if name[1:2].isalpha() else _KINDS.get(name[:1], "")
    return Unsupported(" ".join(filter(None, ("the", kind, "dtype", descr[:200])))), False


def is_string(descr: str) -> bool:
    sized = _SIZED.fullmatch(descr)
    return sized is not None and sized[1] in "SaU"


def has_objects(descr: str) -> bool:
    """True also of a structured dtype with such a field. NumPy pickles those arrays."""
    return re.search(r"""^[<>=|]?O[48]?\Z|, u?['"]\|O[48]?['"]""", descr) is not None


def itemsize_of(descr: str) -> int | None:
    """For a dtype that tensors do not hold. None if the spelling does not tell."""
    if not descr.startswith("["):
        return _size(descr)
    lists: list[list[Any]] = [[]]
    for token in _TOKEN.findall(descr):
        if token in ("[", "("):
            lists[-1].append([])
            lists.append(lists[-1][-1])
        elif token in ("]", ")"):
            lists.pop()
        else:
            lists[-1].append(int(token) if token.isdigit() else token[1:-1])
        if not 0 < len(lists) <= _MAX_FIELD_NESTING:
            return None
    return _size(lists[0][0])


def _size(dtype: Any) -> int | None:
    """A structured dtype is a list of fields: a name, a dtype and perhaps a shape."""
    if type(dtype) is not list:
        sized = _SIZED.fullmatch(str(dtype))
        return int(sized[2]) * (4 if sized[1] == "U" else 1) if sized else None
    total = 0
    for field in dtype:
        if type(field) is not list or len(field) < 2 or (size := _size(field[1])) is None:
            return None
        total += size * element_count(field[2] if field[2:] else ())
    return total


def element_count(shape: Any) -> int:
    """Raises FormatError for what is no shape."""
    return _core.stored_nbytes("uint8", shape)


def fortran_strides(shape: Any) -> list[int]:
    element_count(shape)
    return list(accumulate(shape, mul, initial=1))[:-1]


def object_count(shape: Sequence[int]) -> int:
    """How many lists and elements ``nested`` gives. An empty array may still have many lists."""
    element_count(shape)
    return sum(accumulate(shape, mul, initial=1))


def nested(elements: list[Any], shape: Sequence[int]) -> Any:
    """What ``tolist`` gives for an array of these elements, in C order."""
    for axis in reversed(range(len(shape))):
        step = shape[axis]
        elements = [elements[n * step : (n + 1) * step] for n in range(prod(shape[:axis]))]
    return elements[0]


def strings(
    data: bytes | memoryview, descr: str, shape: Sequence[int], order: str | Sequence[int]
) -> Any:
    """Nested lists of str. Byte strings stay bytes, unless all of them are UTF-8.

    ``order`` is "C" or "F", or the axes to transpose an array in C order by.
    """
    if isinstance(order, str):
        axes = range(len(shape))
        shape, order = (shape[::-1], axes[::-1]) if order == "F" else (shape, axes)
    transposed = [shape[axis] for axis in order]
    count, itemsize = element_count(shape), itemsize_of(descr) or 0
    if len(data) != count * itemsize:
        raise FormatError(f"{len(data)} bytes do not make strings of {descr} in {tuple(shape)}")
    if not data:
        return nested([""] * count, transposed)
    endian = ">" if descr.startswith(">") else "<"
    is_unicode = "U" in descr
    if is_unicode and np.frombuffer(data, f"{endian}u4").max() > sys.maxunicode:
        raise FormatError("an array of strings has a character that Unicode lacks")
    array = np.frombuffer(data, f"{endian}U{itemsize // 4}" if is_unicode else f"S{itemsize}")
    elements = array.reshape(shape).transpose(order).ravel().tolist()
    return nested(elements if is_unicode else _decoded(elements), transposed)


def _decoded(elements: list[bytes]) -> list[str] | list[bytes]:
    try:
        return [element.decode() for element in elements]
    except UnicodeDecodeError:
        return elements
