"""Turns any file into text that the parser can read by position, in an ASCII-based encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

from ..._core import FormatError
from .. import sources
from ..compression import raise_if_out_of_memory
from ..files import as_path, require_binary
from ..remote.reading import RemoteStream
from ..remote.urls import Url
from ..sinks import Spool
from ..sources import Source
from . import encodings

_HEAD_SIZE = 64 << 10

# Past this size, gzip may expand only so many times. Its own limit is about 1,030.
_ANY_EXPANSION_UP_TO = 256 << 20
_MAX_EXPANSION = 500


class Text:
    """The text so far. What comes from a stream is gathered on demand, on disk if it is long."""

    def __init__(self, content: Source | Iterator[bytes], encoding: str | None) -> None:
        self.encoding = encoding  # None if it is UTF-8 or an unknown code page
        self._spool = Spool()
        self.is_whole = isinstance(content, Source)
        self._source = content if isinstance(content, Source) else self._spool.source()
        self._pieces = iter(()) if isinstance(content, Source) else content

    def __len__(self) -> int:
        return self._source.size

    def source(self, start: int, end: int) -> Source:
        return self._source.part(start, end - start)

    def gather(self, size: float) -> None:
        """Makes the text longer than ``size`` bytes, or else whole."""
        while len(self) <= size and not self.is_whole:
            piece = next(self._pieces, None)
            if piece is None:
                self.is_whole = True
            else:
                self._spool.append(piece)
                self._source = self._spool.source()

    def read(self, start: int, size: int) -> bytes:
        self.gather(start + size)
        return self._source.read(start, min(size, len(self) - start)) if start < len(self) else b""

    def decode(self, data: bytes, errors: str = "replace") -> str:
        encoding = self.encoding or "utf-8"
        try:
            return data.decode(encoding if encoding in encodings.PARSED_AS_IS else "utf-8", errors)
        except UnicodeDecodeError:
            raise FormatError(
                f"{data[:60]!r} is not valid {encoding}. Pass the file's encoding=, such as "
                "'cp1252' for Western European Windows or 'cp1251' for Cyrillic"
            ) from None

    def line_at(self, position: int) -> int:
        """The number, from 1, of the line that a byte is on."""
        return 1 + sum(_count_lines(piece) for _, piece in self._pieces_up_to(position))

    def start_of_line(self, skipped: int) -> int:
        """Where the text goes on after so many lines."""
        for start, piece in self._pieces_up_to(float("inf") if skipped else 0):
            if (count := _count_lines(piece)) >= skipped:
                return start + list(re.finditer(rb"\r\n?|\n", piece))[skipped - 1].end()
            skipped -= count
        return len(self) if skipped else 0

    def _pieces_up_to(self, end: float) -> Iterator[tuple[int, bytes]]:
        """No piece ends between a CR and its LF."""
        start = 0
        while piece := self.read(start, int(min(end - start, _HEAD_SIZE))):
            if len(piece) > 1:
                piece = piece.removesuffix(b"\r")
            yield start, piece
            start += len(piece)


def _count_lines(piece: bytes) -> int:
    pairs = piece.count(b"\r\n") if b"\r" in piece else 0
    return piece.count(b"\n") + piece.count(b"\r") - pairs


def open_text(file: Any, encoding: str | None, operation: str, cleanup: ExitStack) -> Text:
    if isinstance(file, io.TextIOBase):
        strings = iter(lambda: file.read(_HEAD_SIZE), "")
        head, rest = _split_head(string.encode(errors="surrogatepass") for string in strings)
        encodings.check_is_text(head)
        return Text(chain([head.removeprefix(codecs.BOM_UTF8)], rest), "utf-8")
    if (path := as_path(file)) is not None:
        file = cleanup.enter_context(io.FileIO(path))
    elif isinstance(file, Url):
        file = RemoteStream(file)
    require_binary(file, "read", operation)

    source = sources.in_place(file)
    head, rest = _split_head(iter(lambda: sources.read_up_to(file, _HEAD_SIZE), b""))
    if head.startswith(b"\x1f\x8b"):
        source = None
        head, rest = _split_head(_gunzip(chain([head], rest)))
    encoding = encodings.choose(head, encoding)
    if encoding and encoding not in encodings.PARSED_AS_IS:
        source = None
        head, rest = _split_head(encodings.to_utf8(chain([head], rest), encoding))
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    encodings.check_is_text(head[mark:])
    if source is None or source.size < len(head):  # as in /proc, where sizes are 0
        return Text(chain([head[mark:]], rest), encoding)
    file.seek(source.start + source.size)
    return Text(source.part(mark), encoding)


def _split_head(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < _HEAD_SIZE and (piece := next(pieces, None)) is not None:
        head += piece
    return head, pieces


class _Joined(io.RawIOBase):
    """Pieces as one stream. ``taken`` counts the bytes read."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece, self.taken = pieces, io.BytesIO(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            size = self._piece.readinto(buffer)
        self.taken += size
        return size


def _gunzip(pieces: Iterator[bytes]) -> Iterator[bytes]:
    import gzip
    import zlib

    packed = _Joined(pieces)
    file = gzip.GzipFile(fileobj=io.BufferedReader(packed))
    try:
        while data := file.read(_HEAD_SIZE):
            if file.tell() > max(_ANY_EXPANSION_UP_TO, _MAX_EXPANSION * packed.taken):
                raise FormatError(
                    f"the gzip data expands over {_MAX_EXPANSION} times, to more than "
                    f"{_ANY_EXPANSION_UP_TO >> 20} MiB. If that is right, pass gzip.open(path)"
                )
            yield data
    except EOFError:
        raise FormatError("the file is cut short: its gzip data has no end") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise_if_out_of_memory(error)
        raise FormatError(f"the gzip data is damaged: {error}") from None
