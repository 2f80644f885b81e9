"""Where the members of a zip archive lie. Sizes come from the central directory alone."""

import struct
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ..._core import FormatError
from .. import deflate, trees
from ..stored import Extent, Medium

LOCAL = struct.Struct("<4sHHHIIIIHH")
CENTRAL = struct.Struct("<4sHHHHIIIIHHHHHII")
END = struct.Struct("<4sHHHHIIH")
END64 = struct.Struct("<4sQHHIIQQQQ")
LOCATOR = struct.Struct("<4sIQI")
FIELD = struct.Struct("<HH")

STORED, DEFLATED = 0, 8
ZIP64_FIELD, IN_ZIP64_FIELD = 1, 0xFFFFFFFF
UTF8_FLAG = 0x800

_ENCRYPTED_FLAG, _DESCRIPTOR_FLAG = 1, 8
_DESCRIPTOR_SIZES = (12, 16, 20, 24)  # with or without a signature, and ZIP64's sizes
_LOCAL_CRC_AT = 14
_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "zstd", 95: "xz", 99: "AES encryption"}
_MAX_COMMENT = 0xFFFF
_MAX_DEFLATE_RATIO = 1032  # no stream can do better

# Members that are parsed, as a pickle is, cost far more for each byte than elements do.
_FREE_INFLATION = 1 << 20
_MAX_INFLATION = 32
_MEMBER_HEAD = 2048  # usually takes in the local header, and that of an .npy file


class _Listed(NamedTuple):
    start: int
    name: bytes
    flags: int
    method: int
    crc32: int
    stored: int
    nbytes: int


class _Span(NamedTuple):
    """A member's local header and data."""

    start: int
    end: int
    flags: int


class Archive:
    def __init__(self, medium: Medium) -> None:
        self.medium = medium
        self.members: dict[str, Extent] = {}
        self._allowance = _FREE_INFLATION
        start, size, count, shift = _find_directory(medium)
        listing = list(_list(medium.read(start, size), count))
        medium.source.expect((m.start + shift, len(m.name) + _MEMBER_HEAD) for m in listing)
        self._spans = spans = [_Span(0, 0, 0), _Span(start, start, 0)]
        for listed in listing:
            name = _decoded(listed.name)
            extent = self._locate(name, listed, listed.start + shift)
            spans.append(_Span(listed.start + shift, extent.offset + listed.stored, listed.flags))
            if name in self.members:
                raise _damaged(f"it has two members called {trees.brief(name)}")
            if extent.nbytes or not name.endswith("/"):  # or it is a folder
                self.members[name] = extent
        spans.sort()
        if spans[-1].start != start or any(a.end > b.start for a, b in pairwise(spans)):
            raise _damaged("its members overlap")
        for before, after in pairwise(spans):
            _check_gap(before, after.start - before.end)

    def has_checksums(self) -> bool:
        """False if its writer left them all out: in the directory, and beside each member."""
        return any(extent.crc32 for extent in self.members.values()) or any(
            any(self._local_checksum(span, after.start))
            for span, after in pairwise(self._spans[1:])
        )

    def _local_checksum(self, span: _Span, limit: int) -> bytes:
        if limit == span.end:
            return self.medium.read(span.start + _LOCAL_CRC_AT, 4)
        return self.medium.read(span.end, 8).removeprefix(b"PK\7\10")[:4]

    def read(self, name: str) -> bytes:
        """A whole member, verified."""
        extent = self.members[name]
        if extent.deflated is not None:
            self._charge(name, extent.nbytes - _MAX_INFLATION * extent.deflated)
        return b"".join(deflate.pieces(extent, f"member {trees.brief(name)}"))

    def head_reader(self, name: str) -> Callable[[int], bytes]:
        """A function that gives the first n bytes of a member."""
        extent, head = self.members[name], bytearray()
        pieces = deflate.pieces(extent, "it", 1024)

        def read(size: int) -> bytes:
            if size > extent.nbytes:
                raise FormatError(
                    f"it is cut short: it has {extent.nbytes} of {size} or more bytes"
                )
            if extent.deflated is not None:
                self._charge(name, max(size - len(head) - _MAX_INFLATION * extent.deflated, 0))
            while len(head) < size:
                head.extend(next(pieces))
            return bytes(head[:size])

        return read

    def _charge(self, name: str, nbytes: int) -> None:
        self._allowance -= nbytes
        if self._allowance < 0:
            raise FormatError(
                f"{trees.brief(name)} inflates too much. For all but tensors the limit is 1 MiB "
                f"plus {_MAX_INFLATION} times their size in the file"
            )

    def _locate(self, name: str, listed: _Listed, start: int) -> Extent:
        if listed.flags & _ENCRYPTED_FLAG:
            raise FormatError(f"member {trees.brief(name)} is encrypted")
        if listed.method not in (STORED, DEFLATED):
            method = _METHODS.get(listed.method, f"method {listed.method}")
            raise FormatError(f"member {trees.brief(name)} uses {method}. Only deflate is read")
        is_deflated = listed.method == DEFLATED
        most = listed.stored * _MAX_DEFLATE_RATIO
        if listed.nbytes > most if is_deflated else listed.nbytes != listed.stored:
            raise _damaged(f"member {trees.brief(name)} has an impossible size")
        size = LOCAL.size + len(listed.name)
        header = self.medium.read(start, size) if 0 <= start <= self.medium.size - size else b""
        if not header.startswith(b"PK\3\4") or header[LOCAL.size :] != listed.name:
            raise _damaged(f"member {trees.brief(name)} is not where its directory says")
        offset = start + LOCAL.size + sum(FIELD.unpack_from(header, LOCAL.size - FIELD.size))
        deflated = listed.stored if is_deflated else None
        return Extent(self.medium, offset, listed.nbytes, listed.crc32, deflated)


def _damaged(problem: str) -> FormatError:
    return FormatError(f"the zip archive is damaged: {problem}")


def _check_gap(before: _Span, size: int) -> None:
    """Only a member's data descriptor may lie between it and what follows."""
    if size and not (before.flags & _DESCRIPTOR_FLAG and size in _DESCRIPTOR_SIZES):
        raise _damaged(
            f"{size} stray bytes from byte {before.end} on belong to no member in its directory"
            + ("" if before.end else ". It may be several archives, one after another")
        )


def _decoded(name: bytes) -> str:
    """Many writers use UTF-8 without saying so."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")


def _find_directory(medium: Medium) -> tuple[int, int, int, int]:
    """Its start, size and count; and what to add to offsets, which may count from further back."""
    tail_start = max(medium.size - END.size - _MAX_COMMENT, 0)
    tail = medium.read(tail_start, medium.size - tail_start)
    at = tail.rfind(b"PK\5\6", 0, max(len(tail) - END.size + 4, 0))
    if at < 0:
        raise FormatError("the zip archive is cut short or damaged: it does not end in a directory")
    _, disk, _, _, count, size, offset, comment_size = END.unpack_from(tail, at)
    if stray := len(tail) - (at + END.size + comment_size):
        raise _damaged(f"{stray} stray bytes follow it" if stray > 0 else "it is cut short")
    end = tail_start + at
    if end >= END64.size + LOCATOR.size and medium.read(end - LOCATOR.size, 4) == b"PK\6\7":
        end -= END64.size + LOCATOR.size
        signature, *_, disk, _, _, count, size, offset = END64.unpack(medium.read(end, END64.size))
        if signature != b"PK\6\6":
            raise _damaged("its ZIP64 record is missing")
    if disk:
        raise FormatError("it is one part of a split zip archive")
    if size > end:
        raise _damaged("its directory is larger than the file")
    return end - size, size, count, end - size - offset


def _list(directory: bytes, count: int) -> Iterator[_Listed]:
    at = found = 0
    while at + CENTRAL.size <= len(directory) and directory.startswith(b"PK\1\2", at):
        fields: Any = CENTRAL.unpack_from(directory, at)
        flags, method, _, crc32, stored, nbytes, name_size, extra_size, comment_size = fields[3:12]
        name_end = at + CENTRAL.size + name_size
        numbers = [nbytes, stored, fields[-1]]
        if IN_ZIP64_FIELD in numbers:
            numbers = _widened(numbers, directory[name_end : name_end + extra_size])
        name = directory[at + CENTRAL.size : name_end]
        yield _Listed(numbers[2], name, flags, method, crc32, numbers[1], numbers[0])
        at, found = name_end + extra_size + comment_size, found + 1
    # Writers that know no ZIP64 let the count wrap, or stop at its top.
    if at != len(directory) or count not in (found, found & 0xFFFF, min(found, 0xFFFF)):
        raise _damaged("its directory does not add up")


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    at = 0
    while at + FIELD.size <= len(extra):
        tag, size = FIELD.unpack_from(extra, at)
        at += FIELD.size + size
        needed = numbers.count(IN_ZIP64_FIELD)
        if tag == ZIP64_FIELD and size >= 8 * needed and at <= len(extra):
            wide = iter(struct.unpack_from(f"<{needed}Q", extra, at - size))
            return [next(wide) if number == IN_ZIP64_FIELD else number for number in numbers]
    raise _damaged("a member lacks its ZIP64 sizes")
