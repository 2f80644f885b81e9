"""tensorlib's own format, as docs/format.md specifies it. Its index is parsed and built in C."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ... import _core
from ..._core import Pieces, Table, Tensor
from ..._threads import batched, ordered_map
from ..compression import Zstd, compress
from ..contents import Contents, Key, Node
from ..pieces import CHUNK_BYTES, Leaf
from ..sinks import Sink, Spool
from ..sources import Source
from .base import Format, Options

_HELD_PER_PAYLOAD = 4 << 20  # small appends are gathered up to this much,
_HELD_IN_ALL = 32 << 20  # unless all payloads together hold this much

_BLOCK_END = struct.Struct("<Q")


class TlContents(Contents):
    """The tree stays encoded, so opening makes no object per tensor. A node is a place in it."""

    def __init__(self, source: Source) -> None:
        self._index = index = _core.Index(source)
        super().__init__("tl", source, 0, length=index.length, metadata=index.metadata)

    def _make_table(self) -> Table:
        return self._index.table

    def build(self, node: Node, leaves: Any) -> Any:
        return self._index.tree(leaves, node)

    def may_have_objects(self) -> bool:
        return not self._index.is_plain

    def tree(self) -> Any:
        return self.build(self.root, list(self.table))

    def peek(self, node: Node) -> tuple[type | None, int, bool]:
        return self._index.peek(node)

    def children(self, node: Node) -> dict[Key, Node]:
        return self._index.members(node)

    def find(self, node: Node, key: str) -> Node:
        if (child := self._index.find(node, key.encode("utf-8", "surrogatepass"))) is None:
            raise KeyError(key)
        return child

    def state_metadata(self, node: Node) -> Node | None:
        return self._index.find_metadata(node)


def write(obj: Any, sink: Sink, options: Options) -> None:
    if options.compression is not None:
        encoder = Encoder(sink, options.metadata, Zstd.named(options.compression))
        tensors = encoder.add(obj, options.reducer, as_member=False)
        encoder.start()
        encoder.write(tensors)
        encoder.finish()
        return
    builder = _core.Builder(options.metadata, False)
    payloads = builder.place_all(builder.add(obj, False, options.reducer))
    header, index = builder.finish()
    sink.write([header, *payloads, ..., index], ("crc32c", builder.block_shift))


class Payload:
    __slots__ = ("checksums", "dtype", "held", "nbytes", "shape", "size", "spooled")

    def __init__(self, t: Leaf, is_spooled: bool) -> None:
        self.dtype, self.shape, self.nbytes = t.dtype, t.shape, t.nbytes
        self.size, self.checksums = 0, bytearray()  # of what has been stored
        self.held = bytearray()  # appended, but not yet stored
        self.spooled: list[tuple[int, int]] | None = [] if is_spooled else None


_Chunk = tuple[Payload, bytes, bool]  # bytes that continue a payload, and whether they end it


class Encoder:
    """Writes an object whose size is not known in advance: compressed, or grown by appending.

    Payloads must lie whole and in order. So once one is open for appending, it alone goes straight
    to the sink, and all that come after it wait in a spool until the end.
    """

    def __init__(self, sink: Sink, metadata: dict[str, str] | None, zstd: Zstd | None) -> None:
        self._builder = _core.Builder(metadata, zstd is not None)
        self._sink, self._zstd, self._block = sink, zstd, 1 << self._builder.block_shift
        self._checksums = bytearray()
        self._waiting: list[Payload] = []  # from the first one open for appending on
        self._held = self._appends = 0

    @property
    def changes(self) -> int:
        """Goes up at the very start of each change."""
        return self._builder.members + self._appends

    def start(self) -> None:
        self._sink.open(0, seekable=True)
        self._sink.append(bytes(_core.HEADER_SIZE))
        self._spool = Spool(self._sink.folder)

    def add(self, obj: Any, reducer: Callable[[Any], Any], *, as_member: bool) -> list[Leaf]:
        """Adds to the tree, or fails with no effect. Its tensors must go to write() or open()."""
        return self._builder.add(obj, as_member, reducer)

    def write(self, tensors: list[Leaf]) -> None:
        def chunks() -> Iterator[_Chunk]:
            for t, elements in self._sink.chunks(tensors):
                payload = Payload(t, is_spooled=bool(self._waiting))
                if self._waiting:
                    self._waiting.append(payload)
                yield from ((payload, data, False) for data in elements)
                yield payload, b"", not self._waiting

        self._encode(chunks())

    def open(self, first: Tensor) -> Payload:
        payload = Payload(first[:0], is_spooled=bool(self._waiting))
        self._waiting.append(payload)
        return payload

    def append(self, payload: Payload, batch: Tensor) -> None:
        shape = (payload.shape[0] + len(batch), *payload.shape[1:])
        _core.broadcast_to(_core.empty((), payload.dtype), shape)  # refuses one that overflows
        self._appends += 1
        payload.shape = shape
        payload.nbytes += batch.nbytes
        before, size = len(payload.held), len(payload.held) + batch.nbytes
        if size < (_HELD_PER_PAYLOAD if self._held < _HELD_IN_ALL else self._block):
            payload.held += batch.tobytes()
        else:  # only whole blocks can be stored
            stream, whole = Pieces([bytes(payload.held), batch]), size - size % self._block
            sizes = (min(CHUNK_BYTES, whole - at) for at in range(0, whole, CHUNK_BYTES))
            self._encode((payload, stream.read(size), False) for size in sizes)
            payload.held = bytearray(stream.read(stream.left))
        self._held += len(payload.held) - before

    def finish(self) -> None:
        spool = self._spool.source()
        for payload in self._waiting:
            if payload.spooled:
                self._pad(payload)
                for position, size in payload.spooled:
                    self._sink.append(spool.read(position, size))
            payload.spooled = None
            self._encode([(payload, bytes(payload.held), True)])
        header, index = self._builder.finish()
        self._sink.append(bytes(self._checksums))
        self._sink.append(index)
        self._sink.overwrite(0, header)

    def _encode(self, chunks: Iterable[_Chunk]) -> None:
        tasks = batched(((chunk, len(chunk[1])) for chunk in chunks), CHUNK_BYTES)
        mapper = ordered_map if self._zstd else map  # raw chunks take less than a thread switch
        for results in mapper(self._prepare, tasks):
            for (payload, _, is_last), parts in results:
                for data, checksums in parts:
                    self._store(payload, data, checksums)
                if is_last:
                    self._builder.place(payload.dtype, payload.shape, payload.size)
                    self._checksums += payload.checksums

    def _prepare(self, task: list[_Chunk]) -> list[tuple[_Chunk, list[tuple[bytes, bytes]]]]:
        """Each chunk as parts to store, with their checksums. It may run on any thread."""
        results, compressors, block = [], {}, self._block
        for chunk in task:
            payload, data, _ = chunk
            parts = [data] if data else []
            if self._zstd and data:
                is_integer = payload.dtype.kind in "biu"
                if is_integer not in compressors:
                    compressors[is_integer] = self._zstd.compressor(is_integer)
                elements, itemsize = _core.frombuffer(data, "uint8"), payload.dtype.itemsize
                parts = [
                    compress(compressors[is_integer], elements[at : at + block], itemsize)
                    for at in range(0, len(data), block)
                ]
            results.append((chunk, [(part, _core.crc32c_of_blocks(part, block)) for part in parts]))
        return results

    def _pad(self, payload: Payload) -> None:
        self._sink.append(bytes(self._builder.padding(payload.dtype, payload.nbytes)))

    def _store(self, payload: Payload, data: bytes, checksums: bytes) -> None:
        if payload.spooled is None:
            if not payload.size:
                self._pad(payload)
            self._sink.append(data)
        else:
            payload.spooled.append((self._spool.size, len(data)))
            self._spool.append(data)
        payload.size += len(data)
        payload.checksums += _BLOCK_END.pack(payload.size) + checksums if self._zstd else checksums


FORMAT = Format(
    "tl",
    re.escape(_core.MAGIC),
    TlContents,
    write,
    measure=lambda _, head: (head, _core.object_length(head)),
    holds_trees=True,
    holds_metadata=True,
)
