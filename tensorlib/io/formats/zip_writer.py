"""Writing a zip archive whose members can be mapped: each starts at a multiple of 64 bytes."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from ..._core import Tensor, crc32
from ..output import Output
from ..plans import Parts, chunks
from .zip_reader import (
    CENTRAL,
    DEFLATED,
    END,
    END64,
    FIELD,
    IN_ZIP64_FIELD,
    LOCAL,
    LOCATOR,
    STORED,
    UTF8_FLAG,
    ZIP64_FIELD,
)

_ALIGNMENT = 64
_PADDING_FIELD = 0x4246  # "FB", as in PyTorch's files
_ZIP64_FROM = 1 << 31  # some readers take sizes as signed, and deflating may add a little
_ZIP64_FROM_COUNT = 0xFFFF
_VERSION, _ZIP64_VERSION = 20, 45
_MADE_ON_UNIX, _READABLE_FILE = 3 << 8, 0o100644 << 16
_FIRST_DAY = 0x21 << 16  # 1980-01-01, so that equal input gives equal bytes


class Member(NamedTuple):
    name: bytes
    head: bytes
    tensor: Tensor | None = None  # whose elements follow the head

    @property
    def nbytes(self) -> int:
        return len(self.head) + (0 if self.tensor is None else self.tensor.nbytes)


class ZipPlan:
    goes_back = True  # a member's checksum comes before it

    def __init__(self, members: list[Member], *, deflates: bool = False) -> None:
        self._members, self._method = members, DEFLATED if deflates else STORED
        self.tensors = [member.tensor for member in members if member.tensor is not None]
        self.least_size = 0 if deflates else sum(member.nbytes for member in members)

    def write(self, output: Output, payloads: Iterator[Parts]) -> None:
        directory = bytearray()
        for member in self._members:
            start = output.size
            output.write(self._local_header(member, start, 0, 0))
            elements = () if member.tensor is None else chunks(next(payloads))
            crc, stored = self._store(output, chain([member.head], elements))
            output.overwrite(start, self._local_header(member, start, crc, stored))
            directory += self._listing(member, start, crc, stored)
        start = output.size
        output.write(directory)
        output.write(_end(len(self._members), start, len(directory)))

    def _store(self, output: Output, pieces: Iterable[Any]) -> tuple[int, int]:
        crc, start = 0, output.size
        deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS) if self._method == DEFLATED else None
        for piece in pieces:
            crc = crc32(piece, crc)
            output.write(deflater.compress(piece) if deflater else piece)
        if deflater:
            output.write(deflater.flush())
        return crc, output.size - start

    def _facts(self, member: Member, crc: int, stored: int, is_wide: bool) -> tuple[int, ...]:
        """What the local header and the directory have in common."""
        sizes = (IN_ZIP64_FIELD, IN_ZIP64_FIELD) if is_wide else (stored, member.nbytes)
        version = _ZIP64_VERSION if is_wide else _VERSION
        return version, UTF8_FLAG, self._method, _FIRST_DAY, crc, *sizes, len(member.name)

    def _local_header(self, member: Member, start: int, crc: int, stored: int) -> bytes:
        is_wide = member.nbytes >= _ZIP64_FROM
        extra = _zip64_field(member.nbytes, stored) if is_wide else b""
        if self._method == STORED:
            padding = (
                -(start + LOCAL.size + len(member.name) + len(extra) + FIELD.size) % _ALIGNMENT
            )
            extra += FIELD.pack(_PADDING_FIELD, padding) + bytes(padding)
        facts = self._facts(member, crc, stored, is_wide)
        return LOCAL.pack(b"PK\3\4", *facts, len(extra)) + member.name + extra

    def _listing(self, member: Member, start: int, crc: int, stored: int) -> bytes:
        is_wide = max(member.nbytes, start) >= _ZIP64_FROM
        extra = _zip64_field(member.nbytes, stored, start) if is_wide else b""
        facts = self._facts(member, crc, stored, is_wide)
        rest = len(extra), 0, 0, 0, _READABLE_FILE, IN_ZIP64_FIELD if is_wide else start
        return (
            CENTRAL.pack(b"PK\1\2", _MADE_ON_UNIX | facts[0], *facts, *rest) + member.name + extra
        )


def _zip64_field(*numbers: int) -> bytes:
    return FIELD.pack(ZIP64_FIELD, 8 * len(numbers)) + struct.pack(f"<{len(numbers)}Q", *numbers)


def _end(count: int, start: int, size: int) -> bytes:
    if count < _ZIP64_FROM_COUNT and start + size < _ZIP64_FROM:
        return END.pack(b"PK\5\6", 0, 0, count, count, size, start, 0)
    versions = _MADE_ON_UNIX | _ZIP64_VERSION, _ZIP64_VERSION
    return (
        END64.pack(b"PK\6\6", END64.size - 12, *versions, 0, 0, count, count, size, start)
        + LOCATOR.pack(b"PK\6\7", 0, start + size, 1)
        + END.pack(b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, IN_ZIP64_FIELD, IN_ZIP64_FIELD, 0)
    )
