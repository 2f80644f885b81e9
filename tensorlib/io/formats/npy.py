"""NumPy's .npy: a header that is a Python dict literal, then the elements."""

import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _core
from ..._core import FormatError, Tensor
from ..._dtypes import is_from_ml_dtypes
from ..contents import Unheld
from ..described import Described
from ..files import Readable
from ..plans import FlatPlan, Plan, refuse_dtype, refuse_value
from ..sources import read_up_to
from ..stored import Extent, Medium, Stored, size_of

MAGIC = b"\x93NUMPY"

_MAX_HEADER = 1 << 20
_ALIGNMENT = 64
_GROWTH_DIGITS = 21  # NumPy leaves room to rewrite the length of the outermost axis

_ITEM = re.compile(
    r"""\s*+u?['"](\w++)['"]\s*+:\s*+"""
    r"""(u?'[^']*+'|u?"[^"]*+"|\w++|\([^()]*+\)|\[.*\]|\(.*\)(?=\s*+,\s*+u?['"]))\s*+,?""",
    re.DOTALL,
)
_SHAPE = re.compile(r"\(\s*+(?:-?[0-9]{1,30}+L?\s*+(?:,\s*+|(?=\))))*+\)")
_NUMERIC = re.compile(r"[biufc][0-9]{1,2}|[?bBhHiIlLqQefdFD]|(?:u?int|b?float|complex)\w*|bool_?")
_KINDS = {"U": "string", "S": "string", "a": "string", "O": "object", "M": "datetime"}
_KINDS |= {"m": "timedelta", "V": "raw", "[": "structured", "(": "structured"}


class Header:
    """``read(n)`` gives the first n bytes."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        major, minor = read(8)[6:]
        if major not in (1, 2, 3) or minor:
            raise FormatError(f"it has .npy version {major}.{minor}. Known are 1.0, 2.0 and 3.0")
        start = 10 if major == 1 else 12
        length = int.from_bytes(read(start)[8:], "little")
        if length > _MAX_HEADER:
            raise FormatError(f"its .npy header takes {length} bytes, and the limit is 1 MiB")
        self.size = start + length
        fields = _fields(read(self.size)[start:].decode("utf-8", "replace"))
        self.dtype, self.is_swapped = dtype_of(fields["descr"].removeprefix("u").strip("'\""))
        self.is_fortran = fields["fortran_order"] == "True"
        self.shape = [int(digits) for digits in re.findall(r"-?\d+", fields["shape"])]
        self.nbytes = (
            0 if isinstance(self.dtype, Unheld) else size_of(self.shape, self.dtype.itemsize)
        )

    def describe(self, extent: Extent) -> Stored | Unheld:
        """The array, in an extent that starts with this header."""
        if isinstance(self.dtype, Unheld):
            return self.dtype
        strides = fortran_strides(self.shape) if self.is_fortran else None
        return Stored(extent, self.size, self.dtype, self.shape, strides, self.is_swapped)


def describe(medium: Medium) -> Described:
    header = Header(lambda size: medium.read(0, size))
    length = header.size + header.nbytes
    medium.require(length)
    root = header.describe(Extent(medium, 0, length))
    return Described("npy", root, medium, length=None if isinstance(root, Unheld) else length)


def measure(file: Readable, head: bytes) -> tuple[bytes, int]:
    """Reads the rest of the header from a stream. Returns all that is read, and the full length."""
    taken = bytearray(head)

    def read(size: int) -> bytes:
        taken.extend(read_up_to(file, size - len(taken)))
        return Extent.of(bytes(taken)).medium.read(0, size)

    header = Header(read)
    return bytes(taken), header.size + header.nbytes


def dtype_of(descr: str) -> tuple[np.dtype[Any] | Unheld, bool]:
    """A dtype as NumPy spells it, and whether it is big-endian."""
    name = descr[1:] if descr.startswith(("<", ">", "=", "|")) else descr
    # np.dtype parses a whole language, and warns about parts of it.
    if _NUMERIC.fullmatch(name) or name in ("double", "single", "half"):
        try:
            return _core.dtype(name), descr.startswith(">")
        except TypeError:
            pass
    kind = "" if name[1:2].isalpha() else _KINDS.get(name[:1], "")
    return Unheld(" ".join(filter(None, ("the", kind, "dtype", descr[:200])))), False


def fortran_strides(shape: Any) -> list[int]:
    size_of(shape, 1)
    strides = [1]
    for extent in shape:
        strides.append(strides[-1] * extent)
    return strides[:-1]


def _fields(text: str) -> dict[str, str]:
    """Each value as it is written. Nothing is evaluated."""
    text, fields, at = text.strip(" \t\r\n\0"), {}, 1
    for _ in range(3):
        if item := _ITEM.match(text, at):
            fields[item[1]], at = item[2], item.end()
    if (
        text[:1] + text[at:].lstrip() != "{}"
        or fields.keys() != {"descr", "fortran_order", "shape"}
        or fields["descr"][-1] not in "'\"])"
        or fields["fortran_order"] not in ("True", "False")
        or not _SHAPE.fullmatch(fields["shape"])
    ):
        raise FormatError(f"its .npy header is damaged: {text[:200]!r}")
    return fields


def plan(tree: Any) -> Plan:
    if not isinstance(tree, Tensor):
        raise refuse_value([], tree, "a .npy file holds one tensor")
    head, payload = encode([], tree)
    return FlatPlan(head, [payload])


def encode(path: list[Any], t: Tensor) -> tuple[bytes, Tensor]:
    """The header that NumPy would write, and a view whose C order is that of the elements."""
    if is_from_ml_dtypes(t.dtype):  # NumPy would read it back as raw bytes
        raise refuse_dtype(path, t, "NumPy's files", ".tl, .safetensors and .pt do")
    is_fortran = not t.is_contiguous() and t.T.is_contiguous()
    payload = t.T if is_fortran else t
    text = f"{{'descr': {t.dtype.str!r}, 'fortran_order': {is_fortran}, 'shape': {t.shape}, }}"
    if t.ndim:
        text += " " * (_GROWTH_DIGITS - len(str(len(payload))))
    text += " " * (_ALIGNMENT - (len(text) + 11) % _ALIGNMENT) + "\n"
    return MAGIC + struct.pack("<BBH", 1, 0, len(text)) + text.encode(), payload
