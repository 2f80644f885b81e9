"""The words in which other formats describe their tensors: a view of an extent of a medium.

The numbers come from files, so everything is checked here, once, for all formats.
"""

import io
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from .._core import Entries, FormatError
from .sources import Source

_MAX_DIMS = 64
_WINDOW = 8192
MAX_BYTES = 2**63 - 1


class Medium:
    """A file or a buffer, read by position. ``label`` starts messages about it."""

    __slots__ = ("entries", "label", "size", "source")

    def __init__(self, source: Source, label: str = "") -> None:
        self.source, self.label, self.size = source, label, source.end - source.start
        self.entries = Entries(source.data, source.start, source.end)

    def require(self, end: int) -> None:
        if end > self.size:
            raise FormatError(f"the file is cut short: it has {self.size} of {end} or more bytes")

    def read(self, position: int, size: int) -> bytes:
        self.require(position + size)
        return self.source.read(position, size)


class Cursor:
    """Reads a medium in order. io.BufferedReader would swallow a Ctrl-C in its raw stream."""

    def __init__(self, medium: Medium) -> None:
        self.medium = medium
        self._window, self._start = io.BytesIO(), 0
        self.read_buffered = self._window.read  # quick, and gives less where the window ends

    def tell(self) -> int:
        return self._start + self._window.tell()

    def take(self, size: int) -> bytes:
        if not 0 <= size <= _WINDOW:
            return self.medium.read(self.skip(size), size)
        data = self.read_buffered(size)
        if len(data) < size:
            self._check(size - len(data))
            self._fill(self.tell())
            data += self.read_buffered(size - len(data))
        return data

    def skip(self, size: int) -> int:
        """Returns where it was."""
        self._check(size)
        self._window.seek(size, io.SEEK_CUR)
        return self.tell() - size

    def line(self) -> bytes:
        parts = [self._window.readline()]
        while not parts[-1].endswith(b"\n"):
            self._check(1)
            self._fill(self.tell())
            parts.append(self._window.readline())
        return b"".join(parts)[:-1]

    def _fill(self, position: int) -> None:
        self._window.truncate(self._window.seek(0))
        self._window.write(self.medium.read(position, min(_WINDOW, self.medium.size - position)))
        self._start = position
        self._window.seek(0)

    def _check(self, size: int) -> None:
        if size < 0:
            raise FormatError(
                f"the file is damaged: a length before byte {self.tell()} is negative"
            )
        self.medium.require(self.tell() + size)


class Extent:
    """``nbytes`` that hold elements. They lie at ``offset``, perhaps as ``deflated`` bytes."""

    __slots__ = ("crc32", "deflated", "medium", "nbytes", "offset")

    def __init__(
        self,
        medium: Medium,
        offset: int,
        nbytes: int,
        crc32: int | None = None,
        deflated: int | None = None,
    ) -> None:
        self.medium, self.offset, self.nbytes = medium, offset, nbytes
        self.crc32, self.deflated = crc32, deflated

    @staticmethod
    def of(data: bytes) -> "Extent":
        """For elements that a parser has had to read itself."""
        return Extent(Medium(Source(data, 0, len(data))), 0, len(data))


class Stored:
    """A tensor whose first element is ``offset`` bytes into an extent.

    ``strides`` are given in elements and kept in bytes. They are None for C order.
    """

    __slots__ = (
        "dtype", "extent", "is_conjugated", "is_negated", "is_swapped", "nbytes", "number",
        "offset", "shape", "span", "strides",
    )  # fmt: skip

    def __init__(
        self,
        extent: Extent,
        offset: int,
        dtype: np.dtype[Any],
        shape: Sequence[Any],
        strides: Sequence[Any] | None = None,
        is_swapped: bool = False,
    ) -> None:
        self.extent, self.offset, self.dtype = extent, offset, dtype
        self.nbytes = self.span = size_of(shape, dtype.itemsize)
        self.shape: tuple[int, ...] = tuple(shape)
        self.strides: tuple[int, ...] | None = None
        self.is_swapped = is_swapped and dtype.itemsize > 1
        self.is_conjugated = self.is_negated = False
        self.number = -1  # until its file's tensors are counted
        if not self.nbytes:
            self.offset = 0
            return
        if strides is not None:
            self._set_strides(strides)
        if not 0 <= offset <= extent.nbytes - self.span:
            raise FormatError(
                f"the file is cut short or damaged: a {dtype} tensor of shape {self.shape} reaches "
                f"outside the {extent.nbytes} bytes that should hold it"
            )

    @property
    def needs_conversion(self) -> bool:
        return self.is_swapped or self.is_conjugated or self.is_negated

    def identity(self) -> object:
        """What tied tensors have in common."""
        if not self.nbytes:
            return self
        flags = self.is_swapped, self.is_conjugated, self.is_negated
        return self.extent, self.offset, self.dtype, self.shape, self.strides, flags

    def _set_strides(self, strides: Sequence[Any]) -> None:
        if len(strides) != len(self.shape):
            raise FormatError(f"a tensor of shape {self.shape} has {len(strides)} strides")
        itemsize = span = self.dtype.itemsize
        in_bytes, is_contiguous = [], True
        for extent, stride in zip(reversed(self.shape), reversed(strides), strict=True):
            if extent > 1 and not is_count(stride):
                raise FormatError(f"a tensor of shape {self.shape} has an impossible stride")
            step = stride * itemsize if extent > 1 else 0
            is_contiguous &= extent == 1 or step == span
            span += (extent - 1) * step
            in_bytes.append(step)
        self.span, self.strides = span, None if is_contiguous else tuple(reversed(in_bytes))


def text_or_bytes(data: bytes) -> str | bytes:
    """Lua and Python 2 do not say which of the two a string is."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_BYTES


def are_shapes(values: list[Any]) -> bool:
    """True if each is a list of counts, and no longer than a shape may be."""
    if set(map(type, values)) != {list} or max(map(len, values)) > _MAX_DIMS:
        return False
    counts = [0, *chain.from_iterable(values)]
    return set(map(type, counts)) == {int} and min(counts) >= 0 and max(counts) <= MAX_BYTES


def size_of(shape: Sequence[Any], itemsize: int) -> int:
    """Checks a shape, and gives the bytes of its elements."""
    if len(shape) > _MAX_DIMS:
        raise FormatError(f"a tensor has {len(shape)} dimensions, and the limit is {_MAX_DIMS}")
    nbytes = itemsize
    for extent in shape:
        if not is_count(extent):
            raise FormatError("a tensor's shape has a size that is negative, too big or no integer")
        nbytes *= extent or 1
    if nbytes > MAX_BYTES:
        raise FormatError(f"a tensor of shape {tuple(shape)} is too big")
    return 0 if 0 in shape else nbytes
