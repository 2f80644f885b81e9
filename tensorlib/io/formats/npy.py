"""NumPy's .npy: a header that is a Python dict literal, then the elements.

``numpy.lib.format`` would evaluate that header, and a hostile one can crash Python's parser.
"""

import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import FormatError, Tensor, TensorInfo
from ..._dtypes import is_from_ml_dtypes
from ..contents import Contents
from ..files import Readable
from ..pieces import Leaf
from ..sinks import Sink
from ..sources import Parsed, Source, read_up_to
from ..trees import Unsupported
from .base import Format, Options, is_tensor, refuse_dtype, refuse_value

MAGIC = b"\x93NUMPY"

_MAX_HEADER = 1 << 20
_SHORT_HEADER = 1024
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


class Header(NamedTuple):
    size: int
    length: int  # with the elements
    dtype: np.dtype[Any] | Unsupported
    is_swapped: bool
    shape: list[int]
    strides: list[int] | None

    def array_in(self, whole: TensorInfo) -> TensorInfo | Unsupported:
        """``whole`` has the bytes from this header on."""
        if isinstance(self.dtype, Unsupported):
            return Unsupported(self.dtype.reason)
        return whole.view(self.size, self.dtype, self.shape, self.strides, self.is_swapped)


def read_header(read: Callable[[int], bytes]) -> Header:
    """``read(n)`` gives the first n bytes."""
    major, minor = read(8)[6:]
    if major not in (1, 2, 3) or minor:
        raise FormatError(f"it has .npy version {major}.{minor}. Known are 1.0, 2.0 and 3.0")
    start = 10 if major == 1 else 12
    length = int.from_bytes(read(start)[8:], "little")
    if length > _MAX_HEADER:
        raise FormatError(f"its .npy header takes {length} bytes, and the limit is 1 MiB")
    return (_parse if length > _SHORT_HEADER else _parse_short)(read(start + length), start)


def _parse(header: bytes, start: int) -> Header:
    fields = _fields(header[start:].decode("utf-8", "replace"))
    dtype, is_swapped = dtype_of(fields["descr"].removeprefix("u").strip("'\""))
    shape = [int(digits) for digits in re.findall(r"-?\d+", fields["shape"])]
    if isinstance(dtype, Unsupported):
        return Header(len(header), len(header), dtype, False, shape, None)
    length = len(header) + _core.stored_nbytes(dtype, shape)
    strides = fortran_strides(shape) if fields["fortran_order"] == "True" else None
    return Header(len(header), length, dtype, is_swapped, shape, strides)


_parse_short = lru_cache(_parse)  # the members of an archive tend to have few shapes


def read(source: Source) -> Contents:
    header = read_header(lambda size: source.read(0, size))
    source.require(header.length)
    root = header.array_in(TensorInfo(source, 0, "uint8", (header.length,)))
    length = None if isinstance(root, Unsupported) else header.length
    return Contents("npy", source, root, length=length)


def measure(file: Readable, head: bytes) -> tuple[bytes, int]:
    taken = bytearray(head)

    def read(size: int) -> bytes:
        taken.extend(read_up_to(file, size - len(taken)))
        return Parsed(bytes(taken)).read(0, size)

    header = read_header(read)
    return bytes(taken), header.length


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


def fortran_strides(shape: Any) -> list[int]:
    _core.stored_nbytes("uint8", shape)  # which checks it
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


def write(obj: Any, sink: Sink, options: Options) -> None:
    if not is_tensor(tree := _core.normalize(obj)):
        raise refuse_value([], tree, "a .npy file holds one tensor")
    sink.write(encode([], tree))


def encode(path: list[Any], t: Leaf) -> tuple[bytes, Leaf]:
    """The header that NumPy would write, and a view whose C order is that of the elements."""
    if is_from_ml_dtypes(t.dtype):  # NumPy would read it back as raw bytes
        raise refuse_dtype(path, t, "NumPy's files", ".tl, .safetensors and .pt do")
    payload = t.T if isinstance(t, Tensor) and not t.is_contiguous() and t.T.is_contiguous() else t
    is_fortran = payload is not t
    text = f"{{'descr': {t.dtype.str!r}, 'fortran_order': {is_fortran}, 'shape': {t.shape}, }}"
    if t.shape:
        text += " " * (_GROWTH_DIGITS - len(str(payload.shape[0])))
    text += " " * (_ALIGNMENT - (len(text) + 11) % _ALIGNMENT) + "\n"
    return MAGIC + struct.pack("<BBH", 1, 0, len(text)) + text.encode(), payload


FORMAT = Format("npy", MAGIC, read, write, measure=measure)
