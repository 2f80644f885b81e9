"""Where saved bytes go. A sink takes pieces, and then commits or leaves no trace."""

import errno
import io
from collections.abc import Sequence
from typing import Any

from .._core import Descriptor, Pieces, TensorInfo
from .files import Writable
from .pieces import CHUNK_BYTES, Checksum, Piece, PieceReader, nbytes_of
from .remote.urls import Url
from .sources import LocalFile, Source
from .syncing import sync
from .temporaries import scratch_file

# True survives a power cut, and False syncs nothing. None syncs what is to replace a file.
Durable = bool | None


class Sink(PieceReader):
    """Leaving a ``with`` block commits, or after an exception discards.

    Nothing happens before the first write. So a format can check its tree first, and no
    interruption can come between creating a file and being ready to remove it.
    """

    name: str | None = None  # whose suffix picks the format
    folder: str | None = None  # where a spool for it is best kept
    size = 0  # of all that has been written

    _target: Any = None  # once it is open: a Descriptor, or a stream that is written in order
    _spool: "Spool | None" = None  # what a stream will get a copy of
    _syncs = False  # committing will wait for the disk
    _buffer_bytes = CHUNK_BYTES

    def __init__(self) -> None:
        # Unlike that of Python's own files, a forked child never flushes it.
        self._buffer = bytearray()

    def open(self, least_size: int, *, seekable: bool = False) -> None:
        """Needed only to be able to overwrite, or to tell the size ahead of several writes."""
        if self._target is None:
            self._target = self._open(least_size)
        if seekable and not isinstance(self._target, Descriptor):
            self._spool = Spool()

    def write(self, pieces: Sequence[Piece], checksum: Checksum = None) -> bytes:
        """Returns the checksums of the tensors."""
        if TensorInfo not in map(type, pieces):
            return self._write(pieces, checksum)
        if self._spool is None:
            self.open(sum(map(nbytes_of, pieces)))
        sums = bytearray()
        for batch in self.batches(pieces):
            if (at := next((i for i, piece in enumerate(batch) if piece is ...), None)) is not None:
                batch.insert(at, bytes(sums))
            sums += self._write(batch, checksum)
            batch.clear()
        return bytes(sums)

    def append(self, data: bytes) -> None:
        """For bytes that come a few at a time."""
        if len(data) >= CHUNK_BYTES // 4 and self._target is not None and self._spool is None:
            self._write([data], None)
            return
        self._buffer += data
        self.size += len(data)
        if len(self._buffer) >= self._buffer_bytes:
            self.flush()

    def flush(self) -> None:
        if data := bytes(self._buffer):
            self._buffer = bytearray()
            self.size -= len(data)
            self._write([data], None)

    def overwrite(self, position: int, data: bytes) -> None:
        """Replaces what one earlier call wrote."""
        buffered = position - (self.size - len(self._buffer))
        if buffered >= 0:
            self._buffer[buffered : buffered + len(data)] = data
        elif self._spool:
            self._spool.overwrite(position, data)
        else:
            Pieces([data]).write_to(self._target.fileno(), position, False)

    def _write(self, pieces: Sequence[Piece], checksum: Checksum) -> bytes:
        self.flush()
        if self._spool:
            sums = self._spool.write(pieces, checksum)
            self.size = self._spool.size
            return sums
        stream = Pieces(pieces, checksum)
        try:
            size = stream.left
            self.open(size)
            if isinstance(self._target, Descriptor):
                stream.write_to(self._target.fileno(), self.size, self._syncs)
            while stream.left:
                _write_all(self._target, stream.read(CHUNK_BYTES))
            self.size += size
            return stream.checksums
        finally:
            del stream  # a traceback would keep it, and so keep the tensors pinned

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._finish()
                self._commit()
        except BaseException as failure:
            self._discard(failure)
            raise
        finally:
            self._spool = None
        if error is not None:
            self._discard(error)

    def _finish(self) -> None:
        self.flush()
        if self._spool:
            source, self._spool, self.size = self._spool.source(), None, 0
            self.open(source.size)
            for chunk in source.chunks(0, source.size):
                self._write([chunk], None)

    def _open(self, least_size: int) -> Any:
        raise NotImplementedError

    def _commit(self) -> None:
        raise NotImplementedError

    def _discard(self, error: BaseException) -> None:
        """Undoes what it can."""


class Spool(Sink):
    """Bytes to be read back: in memory while they are few, and then in a file with no name.

    ``tempfile.SpooledTemporaryFile`` leaks its descriptor if Ctrl-C comes while it opens that.
    """

    _buffer_bytes = 16 << 20

    def __init__(self, folder: str | None = None) -> None:
        super().__init__()
        self.folder = folder

    def source(self) -> Source:
        """All that has been written so far."""
        if self._target is None:
            return Source(self._buffer, 0, self.size)
        self.flush()
        return Source(self._target, 0, self.size)

    def _open(self, least_size: int) -> Descriptor:
        self._buffer_bytes = CHUNK_BYTES
        with scratch_file(self.folder) as file:
            return LocalFile(file.fileno())


class BytesSink(Sink):
    """What one write gives is never copied again."""

    def __init__(self) -> None:
        super().__init__()
        self._file = io.BytesIO()

    def value(self) -> bytes:
        self.flush()
        return self._file.getvalue()

    def open(self, least_size: int, *, seekable: bool = False) -> None:
        pass

    def overwrite(self, position: int, data: bytes) -> None:
        self.flush()
        self._file.seek(position)
        self._file.write(data)

    def _write(self, pieces: Sequence[Piece], checksum: Checksum) -> bytes:
        self.flush()
        stream = Pieces(pieces, checksum)
        try:
            data, sums = stream.read(stream.left), stream.checksums
        finally:
            del stream
        if self.size:
            self.overwrite(self.size, data)
        else:
            self._file = io.BytesIO(data)
        self.size += len(data)
        return sums


class StreamSink(Sink):
    """Any binary file object."""

    def __init__(self, file: Any, durable: Durable) -> None:
        super().__init__()
        self._file = file
        try:
            self._to_sync = int(file.fileno()) if durable else None
        except (AttributeError, OSError):
            raise ValueError("durable=True needs a path, or a file with a descriptor") from None

    def _open(self, least_size: int) -> Any:
        return self._file

    def _commit(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()  # whoever reads the other end of a pipe waits for the last bytes
        if self._to_sync is not None:
            sync(self._to_sync)


class UrlSink(Sink):
    def __init__(self, url: Url, durable: Durable) -> None:
        super().__init__()
        self.name, self._url, self._durable = url.name, url, durable

    def open(self, least_size: int, *, seekable: bool = False) -> None:
        if not seekable:
            super().open(least_size)
            return
        from .remote.uploads import check

        check(self._url, self._durable)
        self._spool = Spool()  # an upload's parts depend on its size, so it starts later

    def _open(self, least_size: int) -> Any:
        from .remote.uploads import Upload

        return Upload(self._url, least_size, self._durable)

    def _commit(self) -> None:
        self._target.commit()

    def _discard(self, error: BaseException) -> None:
        if self._target:
            self._target.discard()


def _write_all(file: Writable, data: bytes) -> None:
    """Unbuffered files may take only a part. Other objects may not say how much they took."""
    while data:
        written = file.write(data)
        if written == 0 or (written is None and isinstance(file, io.RawIOBase)):
            raise BlockingIOError(errno.EAGAIN, "the stream takes no more: it must be blocking")
        data = data[written:] if type(written) is int else b""
