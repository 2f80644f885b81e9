"""What formats write: bytes, and tensors that are in memory or still in a table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from operator import attrgetter
from types import EllipsisType

from .._core import FormatError, Pieces, Table, Tensor, TensorInfo
from .._threads import batched
from .files import blame
from .joined import is_checked_whole
from .slices import read_elements

Leaf = Tensor | TensorInfo
Piece = bytes | Leaf | EllipsisType  # ... stands for the checksums of the tensors before it
Checksum = tuple[str, int] | None  # "crc32c" or "crc32", of each block of 2**n bytes

CHUNK_BYTES = 1 << 20  # a multiple of every block


def nbytes_of(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else getattr(piece, "nbytes", 0)


class PieceReader:
    """Reads the pieces that are in a table, ``part_bytes`` at a time."""

    part_bytes = 16 * CHUNK_BYTES
    on_progress: Callable[[int], object] | None = None  # gets the size of each read
    # Gets a row, the number of the first element that was read, and the elements.
    on_read: Callable[[TensorInfo, int, Tensor], object] | None = None

    def batches(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
        """The same pieces, all in memory. A large tensor comes as several, of whole chunks."""
        for batch in batched(((piece, nbytes_of(piece)) for piece in pieces), self.part_bytes):
            last = batch[-1]
            if isinstance(last, TensorInfo) and last.nbytes > self.part_bytes:
                yield self._read(batch[:-1])
                for part in self._parts(last):
                    yield [part]
            else:
                yield self._read(batch)

    def chunks(self, tensors: Sequence[Leaf]) -> Iterator[tuple[Leaf, Iterator[bytes]]]:
        """Each tensor, with its elements in chunks. They are copies, so a checksum of one holds."""
        parts = chain.from_iterable(self.batches(tensors))

        def elements(left: int) -> Iterator[bytes]:
            for part in parts:
                stream = Pieces([part])
                try:
                    left -= stream.left
                    while stream.left:
                        yield stream.read(CHUNK_BYTES)
                finally:
                    del stream  # a traceback would keep it, and so keep the tensor pinned
                if not left:
                    return

        return ((t, elements(t.nbytes)) for t in tensors)

    def _read(self, batch: list[Piece]) -> list[Piece]:
        infos = [piece for piece in batch if isinstance(piece, TensorInfo)]
        tensors: list[Tensor] = []
        with self._reading(infos, sum(info.nbytes for info in infos)):
            for table, group in groupby(infos, attrgetter("table")):
                with _rows_of(table):
                    tensors += table.read([info.number for info in group])
        if self.on_read:
            for info, tensor in zip(infos, tensors, strict=True):
                self.on_read(info, 0, tensor)
        tensors.reverse()
        return [tensors.pop() if isinstance(piece, TensorInfo) else piece for piece in batch]

    def _parts(self, info: TensorInfo) -> Iterator[Tensor]:
        itemsize = info.dtype.itemsize
        for start in range(0, info.nbytes, self.part_bytes):
            nbytes = min(self.part_bytes, info.nbytes - start)
            with self._reading([info], nbytes), _rows_of(info.table):
                part = read_elements(info, start // itemsize, nbytes // itemsize)
                if start + nbytes == info.nbytes and is_checked_whole(info):
                    info.table.verify([info.number])  # which reading in parts has not done
            if self.on_read:
                self.on_read(info, start // itemsize, part)
            yield part

    @contextmanager
    def _reading(self, infos: list[TensorInfo], nbytes: int) -> Iterator[None]:
        """A fault of the source must be found, and be put down to it, before the save commits."""
        try:
            yield
        except OSError as error:
            blame(error, infos[0].source.name)
            raise
        if any(source.has_changed() for source in {info.source for info in infos}):
            raise FormatError("the file has changed while it was being read")
        if self.on_progress:
            self.on_progress(nbytes)


@contextmanager
def _rows_of(table: Table) -> Iterator[None]:
    """Pieces may come from several tables, so damage is told by its ``info`` as well as its row."""
    try:
        yield
    except FormatError as error:
        if hasattr(error, "row"):
            vars(error)["info"] = table[error.row]
        raise
