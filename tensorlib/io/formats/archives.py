"""Zip archives, which .npz and PyTorch files are. A Table reads their members.

``zipfile`` would not do. It overlooks stray bytes and a wrong count, its ``__del__`` swallows
Ctrl-C, and it can neither align members nor write on several threads.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ... import _core
from ..._core import FormatError, Table, TensorInfo
from .. import trees
from ..compression import inflate
from ..contents import named
from ..pieces import Leaf, Piece
from ..sinks import Sink
from ..sources import Parsed, Source
from .base import text_or_bytes

_LOCAL = struct.Struct("<4sHHHIIIIHH")
_CENTRAL = struct.Struct("<4sHHHHIIIIHHHHHII")
_END = struct.Struct("<4sHHHHIIH")
_END64 = struct.Struct("<4sQHHIIQQQQ")
_LOCATOR = struct.Struct("<4sIQI")
_FIELD = struct.Struct("<HH")
_LOCAL_CRC_AT = 14

_STORED, _DEFLATED = 0, 8
_ZIP64_FIELD, _IN_ZIP64_FIELD = 1, 0xFFFFFFFF
_ENCRYPTED_FLAG, _DESCRIPTOR_FLAG, _UTF8_FLAG = 1, 8, 0x800
_DESCRIPTOR_SIZES = (12, 16, 20, 24)  # with or without a signature, and ZIP64's sizes
_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "zstd", 95: "xz", 99: "AES encryption"}
_MAX_COMMENT = 0xFFFF

# Members that are parsed, as a pickle is, cost far more for each byte than elements do.
_FREE_INFLATION = 1 << 20
_MAX_INFLATION = 32
_MEMBER_HEAD = 2048  # usually takes in the local header, and that of an .npy file

_ALIGNMENT = 64
_PADDING_FIELD = 0x4246  # "FB", as in PyTorch's files
_ZIP64_FROM = 1 << 31  # some readers take sizes as signed, and deflating may add a little
_ZIP64_FROM_COUNT = 0xFFFF
_VERSION, _ZIP64_VERSION = 20, 45
_MADE_ON_UNIX, _READABLE_FILE = 3 << 8, 0o100644 << 16
_FIRST_DAY = 0x21 << 16  # 1980-01-01, so that equal input gives equal bytes
_SUM_SHIFT = 20

_BYTE = _core.dtype("uint8")


class _Listed(NamedTuple):
    start: int
    name: bytes
    flags: int
    method: int
    crc32: int
    size: int
    nbytes: int


class Archive:
    """``members`` has each one's bytes as a vector, by name. Every byte must belong to one."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.members: dict[str, TensorInfo] = {}
        self._allowance = _FREE_INFLATION
        directory, size, count, shift = _find_directory(source)
        listing = list(_list(source.read(directory, size), count, shift))
        source.expect((m.start, len(m.name) + _MEMBER_HEAD) for m in listing)
        # Where each local header starts, where its data ends, and its flags.
        self._spans = spans = [(0, 0, 0), (directory, directory, 0)]
        for listed in listing:
            name = text_or_bytes(listed.name)  # many writers use UTF-8 without saying so
            name = name if isinstance(name, str) else name.decode("cp437")
            member = self._locate(name, listed, directory)
            spans.append((listed.start, member.position + listed.size, listed.flags))
            if name in self.members:
                raise _damaged(f"it has two members called {trees.brief(name)}")
            if listed.nbytes or not name.endswith("/"):  # or it is a folder
                self.members[name] = member
        spans.sort()
        if any(end > start for (_, end, _), (start, _, _) in pairwise(spans)):
            raise _damaged("its members overlap")
        for (_, end, flags), (start, _, _) in pairwise(spans):
            # Only a member's data descriptor may lie between it and what follows.
            if start > end and not (flags & _DESCRIPTOR_FLAG and start - end in _DESCRIPTOR_SIZES):
                raise _damaged(
                    f"{start - end} stray bytes from byte {end} on belong to no member in its "
                    f"directory{'' if end else '. It may be several archives, one after another'}"
                )

    def ignore_missing_checksums(self) -> None:
        """If its writer left them all out: in the directory, and beside each member."""
        if any(member.checksum for member in self.members.values()):
            return
        for (start, end, _), (following, _, _) in pairwise(self._spans[1:]):
            at, size = (start + _LOCAL_CRC_AT, 4) if following == end else (end, 8)
            if any(self.source.read(at, size).removeprefix(b"PK\7\10")[:4]):
                return
        for name, m in self.members.items():
            compressed = m.size if m.codec else None
            self.members[name] = TensorInfo(
                self.source, m.position, _BYTE, m.shape, None, compressed
            )

    def read(self, name: str) -> bytes:
        """A whole member, verified."""
        member = self.members[name]
        if member.codec:
            self._charge(name, member.nbytes - _MAX_INFLATION * member.size)
        if self.source.is_remote:  # which may have these bytes already, from reading the headers
            stored = Parsed(self.source.read(member.position, member.size))
            size = member.size if member.codec else None
            member = TensorInfo(stored, 0, _BYTE, member.shape, member.checksum, size)
        try:
            return Table([member]).read(None)[0].tobytes()
        except FormatError as error:
            raise named(error, f"member {trees.brief(name)}") from None

    def head_reader(self, name: str) -> Callable[[int], bytes]:
        """A function that gives the first n bytes of a member."""
        member = self.members[name]
        if member.codec:
            head, pieces = b"", inflate(member, 1024)
        else:
            head = self.source.read(member.position, min(member.nbytes, 256))

        def read(size: int) -> bytes:
            nonlocal head
            if size <= len(head):
                return head[:size]
            if size > member.nbytes:
                raise FormatError(
                    f"it is cut short: it has {member.nbytes} of {size} or more bytes"
                )
            if not member.codec:
                return self.source.read(member.position, size)
            self._charge(name, max(size - len(head) - _MAX_INFLATION * member.size, 0))
            gathered = bytearray(head)
            try:
                while len(gathered) < size:
                    gathered += next(pieces)
            except FormatError as error:
                raise named(error, "it") from None
            head = bytes(gathered)
            return head[:size]

        return read

    def _charge(self, name: str, nbytes: int) -> None:
        self._allowance -= nbytes
        if self._allowance < 0:
            raise FormatError(
                f"{trees.brief(name)} inflates too much. For all but tensors the limit is 1 MiB "
                f"plus {_MAX_INFLATION} times their size in the file"
            )

    def _locate(self, name: str, listed: _Listed, directory: int) -> TensorInfo:
        start, encoded, flags, method, crc32, size, nbytes = listed
        if flags & _ENCRYPTED_FLAG:
            raise FormatError(f"member {trees.brief(name)} is encrypted")
        if method not in (_STORED, _DEFLATED):
            unknown = _METHODS.get(method, f"method {method}")
            raise FormatError(f"member {trees.brief(name)} uses {unknown}. Only deflate is read")
        end = start + _LOCAL.size + len(encoded)
        header = (
            self.source.read(start, end - start) if 0 <= start < end <= self.source.size else b""
        )
        if header[:4] != b"PK\3\4" or header[_LOCAL.size :] != encoded:
            raise _damaged(f"member {trees.brief(name)} is not where its directory says")
        position = start + _LOCAL.size + sum(_FIELD.unpack_from(header, _LOCAL.size - _FIELD.size))
        if position + size > directory:
            raise _damaged("its members overlap")
        try:
            if method or nbytes == size:
                compressed = size if method else None
                return TensorInfo(self.source, position, _BYTE, (nbytes,), crc32, compressed)
        except FormatError:
            pass
        raise _damaged(f"member {trees.brief(name)} has an impossible size")


def _damaged(problem: str) -> FormatError:
    return FormatError(f"the zip archive is damaged: {problem}")


def _find_directory(source: Source) -> tuple[int, int, int, int]:
    """Its start, size and count; and what to add to offsets, which may count from further back."""
    tail_start = max(source.size - _END.size - _MAX_COMMENT, 0)
    tail = source.read(tail_start, source.size - tail_start)
    at = tail.rfind(b"PK\5\6", 0, max(len(tail) - _END.size + 4, 0))
    if at < 0:
        raise FormatError("the zip archive is cut short or damaged: it does not end in a directory")
    _, disk, _, _, count, size, offset, comment_size = _END.unpack_from(tail, at)
    if stray := len(tail) - (at + _END.size + comment_size):
        raise _damaged(f"{stray} stray bytes follow it" if stray > 0 else "it is cut short")
    end = tail_start + at
    if end >= _END64.size + _LOCATOR.size and source.read(end - _LOCATOR.size, 4) == b"PK\6\7":
        end -= _END64.size + _LOCATOR.size
        signature, *_, disk, _, _, count, size, offset = _END64.unpack(
            source.read(end, _END64.size)
        )
        if signature != b"PK\6\6":
            raise _damaged("its ZIP64 record is missing")
    if disk:
        raise FormatError("it is one part of a split zip archive")
    if size > end:
        raise _damaged("its directory is larger than the file")
    return end - size, size, count, end - size - offset


def _list(directory: bytes, count: int, shift: int) -> Iterator[_Listed]:
    at = found = 0
    while at + _CENTRAL.size <= len(directory) and directory.startswith(b"PK\1\2", at):
        fields: Any = _CENTRAL.unpack_from(directory, at)
        flags, method, _, crc32, stored, nbytes, name_size, extra_size, comment_size = fields[3:12]
        name_end = at + _CENTRAL.size + name_size
        numbers = [nbytes, stored, fields[-1]]
        if _IN_ZIP64_FIELD in numbers:
            numbers = _widened(numbers, directory[name_end : name_end + extra_size])
        name = directory[at + _CENTRAL.size : name_end]
        yield _Listed(numbers[2] + shift, name, flags, method, crc32, numbers[1], numbers[0])
        at, found = name_end + extra_size + comment_size, found + 1
    # Writers that know no ZIP64 let the count wrap, or stop at its top.
    if at != len(directory) or count not in (found, found & 0xFFFF, min(found, 0xFFFF)):
        raise _damaged("its directory does not add up")


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    at = 0
    while at + _FIELD.size <= len(extra):
        tag, size = _FIELD.unpack_from(extra, at)
        at += _FIELD.size + size
        needed = numbers.count(_IN_ZIP64_FIELD)
        if tag == _ZIP64_FIELD and size >= 8 * needed and at <= len(extra):
            wide = iter(struct.unpack_from(f"<{needed}Q", extra, at - size))
            return [next(wide) if number == _IN_ZIP64_FIELD else number for number in numbers]
    raise _damaged("a member lacks its ZIP64 sizes")


class Member(NamedTuple):
    name: bytes
    head: bytes
    tensor: Leaf | None = None  # whose elements follow the head


def write_archive(members: list[Member], sink: Sink, *, deflates: bool = False) -> None:
    """Stored members start at multiples of 64 bytes, so that they can be mapped."""
    sizes = [len(m.head) + (0 if m.tensor is None else m.tensor.nbytes) for m in members]
    sink.open(0 if deflates else sum(sizes), seekable=True)  # a checksum comes before its member
    method = _DEFLATED if deflates else _STORED
    written = (_write_deflated if deflates else _write_stored)(members, sizes, sink)
    listing = []
    for (name, _, _), nbytes, (start, crc, stored) in zip(members, sizes, written, strict=True):
        is_wide = max(nbytes, start) >= _ZIP64_FROM
        extra = _zip64_field(nbytes, stored, start) if is_wide else b""
        fields = _fields(name, method, crc, stored, nbytes, is_wide)
        rest = len(extra), 0, 0, 0, _READABLE_FILE, _IN_ZIP64_FIELD if is_wide else start
        listing.append(_CENTRAL.pack(b"PK\1\2", _MADE_ON_UNIX | fields[0], *fields, *rest))
        listing += name, extra
    directory = b"".join(listing)
    sink.write([directory, _end(len(members), sink.size, len(directory))])


_Written = list[tuple[int, int, int]]  # each member's start, checksum and stored size


def _write_stored(members: list[Member], sizes: list[int], sink: Sink) -> _Written:
    pieces: list[Piece] = []
    starts = [0]
    for (name, head, tensor), nbytes in zip(members, sizes, strict=True):
        header = _local_header(name, starts[-1], _STORED, 0, nbytes, nbytes)
        pieces += [header + head] if tensor is None else [header + head, tensor]
        starts.append(starts[-1] + len(header) + nbytes)
    sums = iter(memoryview(sink.write(pieces, ("crc32", _SUM_SHIFT))).cast("I"))
    written = []
    for (_, head, _), nbytes, start in zip(members, sizes, starts, strict=False):
        crc = zlib.crc32(head)
        for left in range(nbytes - len(head), 0, -(1 << _SUM_SHIFT)):
            crc = _core.crc32_combine(crc, next(sums), min(left, 1 << _SUM_SHIFT))
        sink.overwrite(start + _LOCAL_CRC_AT, crc.to_bytes(4, "little"))
        written.append((start, crc, nbytes))
    return written


def _write_deflated(members: list[Member], sizes: list[int], sink: Sink) -> _Written:
    """Each member has a tensor."""
    tensors = sink.chunks([member.tensor for member in members if member.tensor is not None])
    written = []
    for (name, head, _), nbytes, (_, chunks) in zip(members, sizes, tensors, strict=True):
        start = sink.size
        sink.append(_local_header(name, start, _DEFLATED, 0, 0, nbytes))
        deflater, crc, before = zlib.compressobj(wbits=-zlib.MAX_WBITS), zlib.crc32(head), sink.size
        sink.append(deflater.compress(head))
        for chunk in chunks:
            crc = zlib.crc32(chunk, crc)
            sink.append(deflater.compress(chunk))
        sink.append(deflater.flush())
        stored = sink.size - before
        sink.overwrite(start, _local_header(name, start, _DEFLATED, crc, stored, nbytes))
        written.append((start, crc, stored))
    return written


def _fields(
    name: bytes, method: int, crc: int, stored: int, nbytes: int, is_wide: bool
) -> tuple[int, ...]:
    """What the local header and the directory have in common."""
    sizes = (_IN_ZIP64_FIELD, _IN_ZIP64_FIELD) if is_wide else (stored, nbytes)
    version = _ZIP64_VERSION if is_wide else _VERSION
    return version, _UTF8_FLAG, method, _FIRST_DAY, crc, *sizes, len(name)


def _local_header(
    name: bytes, start: int, method: int, crc: int, stored: int, nbytes: int
) -> bytes:
    is_wide = nbytes >= _ZIP64_FROM
    extra = _zip64_field(nbytes, stored) if is_wide else b""
    if method == _STORED:
        padding = -(start + _LOCAL.size + len(name) + len(extra) + _FIELD.size) % _ALIGNMENT
        extra += _FIELD.pack(_PADDING_FIELD, padding) + bytes(padding)
    fields = _fields(name, method, crc, stored, nbytes, is_wide)
    return _LOCAL.pack(b"PK\3\4", *fields, len(extra)) + name + extra


def _zip64_field(*numbers: int) -> bytes:
    return _FIELD.pack(_ZIP64_FIELD, 8 * len(numbers)) + struct.pack(f"<{len(numbers)}Q", *numbers)


def _end(count: int, start: int, size: int) -> bytes:
    if count < _ZIP64_FROM_COUNT and start + size < _ZIP64_FROM:
        return _END.pack(b"PK\5\6", 0, 0, count, count, size, start, 0)
    versions = _MADE_ON_UNIX | _ZIP64_VERSION, _ZIP64_VERSION
    return (
        _END64.pack(b"PK\6\6", _END64.size - 12, *versions, 0, 0, count, count, size, start)
        + _LOCATOR.pack(b"PK\6\7", 0, start + size, 1)
        + _END.pack(b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, _IN_ZIP64_FIELD, _IN_ZIP64_FIELD, 0)
    )
