"""Inflating a member of a zip archive, in pieces, and never beyond its recorded size."""

import zlib
from collections.abc import Iterator

from .._core import FormatError, crc32
from .compression import raise_if_out_of_memory
from .stored import Extent

_PIECE = 1 << 20


def pieces(extent: Extent, name: str, size: int = _PIECE) -> Iterator[bytes]:
    """An extent's bytes, deflated or not. They have been verified once the last has been taken."""
    crc = 0
    for piece in (
        _stored(extent, size) if extent.deflated is None else _inflated(extent, name, size)
    ):
        crc = crc32(piece, crc)
        yield piece
    if extent.crc32 not in (None, crc):
        raise mismatch(extent, name)


def mismatch(extent: Extent, name: str) -> FormatError:
    return FormatError(f"{extent.medium.label}checksum mismatch in {name}")


def _stored(extent: Extent, size: int) -> Iterator[bytes]:
    length = extent.nbytes if extent.deflated is None else extent.deflated
    for at in range(0, length, size):
        yield extent.medium.read(extent.offset + at, min(size, length - at))


def _inflated(extent: Extent, name: str, size: int) -> Iterator[bytes]:
    damaged = f"{extent.medium.label}the file is damaged: {name} does not inflate"
    inflater, left = zlib.decompressobj(-zlib.MAX_WBITS), extent.nbytes
    for data in _stored(extent, size // 4):
        try:
            piece = inflater.decompress(data, size)
            while piece and (left := left - len(piece)) >= 0:
                yield piece
                piece = inflater.decompress(inflater.unconsumed_tail, size)
        except zlib.error as error:
            raise_if_out_of_memory(error)
            raise FormatError(f"{damaged}: {str(error).rpartition(': ')[2]}") from None
        if left < 0 or inflater.eof:
            break
    if left or not inflater.eof:
        raise FormatError(f"{damaged} to its recorded size of {extent.nbytes} bytes")
