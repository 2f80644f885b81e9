"""NumPy's .npy: a header that is a Python dict literal, then the elements.

``numpy.lib.format`` would evaluate that header, and a hostile one can crash Python's parser.
"""

import re
import struct
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import FormatError, Table, Tensor, TensorInfo
from ..._dtypes import is_from_ml_dtypes
from .. import trees
from ..contents import Contents, named
from ..files import Readable
from ..pieces import Leaf
from ..sinks import Sink
from ..sources import Parsed, Source, read_up_to
from ..trees import Unsupported
from . import numpy_dtypes, plain_pickle
from .base import Format, Options, is_tensor, refuse_dtype, refuse_value
from .budget import OBJECT_BYTES, Budget, PastBudgetError

MAGIC = b"\x93NUMPY"
LOST_TYPE = "the type of a NumPy array"  # of strings or objects, which becomes lists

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


class Header(NamedTuple):
    size: int
    length: int | None  # with the elements, unless only they tell
    descr: str
    dtype: np.dtype[Any] | Unsupported
    is_swapped: bool
    shape: list[int]
    strides: list[int] | None

    @property
    def is_pickled(self) -> bool:
        return self.length is None and numpy_dtypes.has_objects(self.descr)

    def array_in(self, whole: TensorInfo, budget: Budget) -> Any:
        """``whole`` has the bytes from this header on. Strings are read at once, into lists."""
        if not isinstance(self.dtype, Unsupported):
            return whole.view(self.size, self.dtype, self.shape, self.strides, self.is_swapped)
        if not numpy_dtypes.is_string(self.descr):
            return Unsupported(self.dtype.reason)
        try:
            budget.spend(whole.nbytes + OBJECT_BYTES * numpy_dtypes.object_count(self.shape))
        except PastBudgetError:
            return budget.refusal("strings")
        elements = memoryview(read_whole(whole))[self.size :]
        return numpy_dtypes.strings(elements, self.descr, self.shape, "F" if self.strides else "C")


def read_whole(whole: TensorInfo) -> bytes:
    """Verified, if it has a checksum."""
    try:
        return Table([whole]).read(None)[0].tobytes()
    except FormatError as error:
        raise named(error, "it") from None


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
    descr = fields["descr"].removeprefix("u").strip("'\"")
    dtype, is_swapped = numpy_dtypes.dtype_of(descr)
    shape = [int(digits) for digits in re.findall(r"-?\d+", fields["shape"])]
    length = None
    if not isinstance(dtype, Unsupported):
        length = len(header) + _core.stored_nbytes(dtype, shape)
    elif (itemsize := numpy_dtypes.itemsize_of(descr)) is not None:
        length = len(header) + itemsize * numpy_dtypes.element_count(shape)
    strides = numpy_dtypes.fortran_strides(shape) if fields["fortran_order"] == "True" else None
    return Header(len(header), length, descr, dtype, is_swapped, shape, strides)


_parse_short = lru_cache(_parse)  # the members of an archive tend to have few shapes


def read(source: Source) -> Contents:
    header = read_header(lambda size: source.read(0, size))
    if header.is_pickled:
        return plain_pickle.read(source, header.size, "npy")
    source.require(length := header.length or source.size)
    root = header.array_in(TensorInfo(source, 0, "uint8", (length,)), Budget(source))
    simplified = None if isinstance(root, trees.LEAVES) else LOST_TYPE
    return Contents("npy", source, root, length=length, simplified=simplified)


def measure(file: Readable, head: bytes) -> tuple[bytes, int]:
    taken = bytearray(head)

    def read(size: int) -> bytes:
        taken.extend(read_up_to(file, size - len(taken)))
        return Parsed(bytes(taken)).read(0, size)

    header = read_header(read)
    return bytes(taken), header.length or sys.maxsize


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


def write(tree: Any, sink: Sink, options: Options) -> None:
    if not is_tensor(tree):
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
