"""Writing a .tl object whose size is not known in advance: compressed, or grown by appending.

Payloads must lie whole and in order. So once one is open for appending, it alone goes straight to
the output, and all that come after it wait in a spool until the end.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ... import _core
from ..._core import Tensor
from ..._threads import batched, ordered_map
from ..compression import Codec, compress
from ..output import Output

_PIECE = 1 << 20  # bytes packed at a time; a multiple of every block size
_HELD_PER_PAYLOAD = 4 << 20  # small appends are gathered up to this much,
_HELD_IN_ALL = 32 << 20  # unless all payloads together hold this much

_CODED_ROW = struct.Struct("<QI")


class Payload:
    __slots__ = ("dtype", "held", "nbytes", "pieces", "shape", "stored", "table")

    def __init__(self, t: Tensor, is_spooled: bool) -> None:
        self.dtype: np.dtype[Any] = t.dtype
        self.shape, self.nbytes, self.stored = t.shape, t.nbytes, 0
        self.table = bytearray()
        self.held = bytearray()  # appended, but not yet written
        self.pieces: list[tuple[int, int]] | None = [] if is_spooled else None


# Bytes begin to end of a tensor, which continue a payload; and whether they end it.
_Range = tuple[Payload, Tensor, int, int, bool]


class Encoder:
    def __init__(self, metadata: dict[str, str] | None, codec: Codec | None) -> None:
        self._builder = _core.Builder(metadata, codec is not None)
        self._codec, self._block = codec, self._builder.block_size
        self._output = self._spool = Output(None)
        self._new_spool: Callable[[], Output] | None = None
        self._tables = bytearray()
        self._waiting: list[Payload] = []  # from the first one open for appending on
        self._held = self._appends = 0

    @property
    def changes(self) -> int:
        """Goes up at the very start of each change."""
        return self._builder.members + self._appends

    def start(self, output: Output, new_spool: Callable[[], Output] | None = None) -> None:
        self._output, self._new_spool = output, new_spool
        output.write(bytes(_core.HEADER_SIZE))

    def describe(self, obj: Any, *, as_member: bool) -> list[Tensor]:
        """Adds to the tree, or fails with no effect. Its tensors must go to write() or open()."""
        return self._builder.add(obj, as_member)

    def write(self, tensors: list[Tensor]) -> None:
        self._encode(self._whole(t) for t in tensors)

    def write_in_parts(self, tensors: list[Tensor], payloads: Iterable[Iterable[Tensor]]) -> None:
        """As write(), with each tensor's elements taken from a series of parts."""

        def ranges() -> Iterator[_Range]:
            for t, parts in zip(tensors, payloads, strict=True):
                payload, held = Payload(t, is_spooled=False), bytearray()
                for part in parts:
                    whole, held = self._whole_blocks(payload, held, part)
                    yield from whole
                yield payload, _core.frombuffer(held, "uint8"), 0, len(held), True

        self._encode(ranges())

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
        before, size = len(payload.held), batch.nbytes
        if before + size < (_HELD_PER_PAYLOAD if self._held < _HELD_IN_ALL else self._block):
            payload.held += batch.tobytes()
        else:
            whole, payload.held = self._whole_blocks(payload, payload.held, batch)
            self._encode(whole)
        self._held += len(payload.held) - before

    def finish(self) -> None:
        for payload in self._waiting:
            if payload.pieces:
                self._pad(payload)
                for position, size in payload.pieces:
                    self._spool.copy_to(self._output.write, position, size)
            payload.pieces = None
            rest = _core.frombuffer(payload.held, "uint8")
            self._encode([(payload, rest, 0, rest.size, True)])
        header, index = self._builder.finish()
        self._output.write(self._tables)
        self._output.write(index)
        self._output.overwrite(0, header)

    def _whole_blocks(
        self, payload: Payload, held: bytearray, batch: Tensor
    ) -> tuple[list[_Range], bytearray]:
        """Only whole blocks can be written: what is held is topped up, and the rest held back."""
        size = batch.nbytes
        begin = min(-len(held) % self._block, size)
        end = size - (size - begin) % self._block
        held = held + memoryview(_core.pack(batch, 0, begin))
        ready = len(held) - len(held) % self._block
        first = (payload, _core.frombuffer(held, "uint8"), 0, ready, False)
        rest = held[ready:] + memoryview(_core.pack(batch, end, size))
        return [first, (payload, batch, begin, end, False)], rest

    def _whole(self, t: Tensor) -> _Range:
        payload = Payload(t, is_spooled=bool(self._waiting))
        if self._waiting:
            self._waiting.append(payload)
        return payload, t, 0, t.nbytes, not self._waiting

    def _encode(self, ranges: Iterable[_Range]) -> None:
        batches = batched(_pieces(ranges), _PIECE)
        mapper = ordered_map if self._codec else map  # raw pieces take less than a thread switch
        for results in mapper(self._pack, batches):
            for (payload, *_, is_last), parts in results:
                for data, checksums in parts:
                    self._store(payload, data, checksums)
                if is_last:
                    self._builder.place(payload.dtype, payload.shape, payload.stored)
                    self._tables += payload.table

    def _pack(self, batch: list[_Range]) -> list[tuple[_Range, list[tuple[Any, bytes]]]]:
        """Each piece as parts to store, with their checksums. It may run on any thread."""
        results, compressors, block = [], {}, self._block
        for piece in batch:
            payload, t, begin, end, _ = piece
            data = _core.pack(t, begin, end)
            parts: list[Any] = [data] if data.size else []
            if self._codec:
                is_integer = payload.dtype.kind in "biu"
                if is_integer not in compressors:
                    compressors[is_integer] = self._codec.compressor(is_integer)
                parts = [
                    compress(compressors[is_integer], data[at : at + block], payload.dtype.itemsize)
                    for at in range(0, data.size, block)
                ]
            results.append((piece, [(part, _core.checksums(part, block)) for part in parts]))
        return results

    def _pad(self, payload: Payload) -> None:
        self._output.write(bytes(self._builder.padding(payload.dtype, payload.nbytes)))

    def _store(self, payload: Payload, data: Any, checksums: bytes) -> None:
        if payload.pieces is None:
            if not payload.stored:
                self._pad(payload)
            self._output.write(data)
        else:
            if self._new_spool:
                self._spool, self._new_spool = self._new_spool(), None
            payload.pieces.append((self._spool.size, len(data)))
            self._spool.write(data)
        payload.stored += len(data)
        if self._codec:
            checksums = _CODED_ROW.pack(payload.stored, int.from_bytes(checksums, "little"))
        payload.table += checksums


def _pieces(ranges: Iterable[_Range]) -> Iterator[tuple[_Range, int]]:
    for payload, t, begin, end, is_last in ranges:
        for start in range(begin, end, _PIECE) or [begin]:
            stop = min(start + _PIECE, end)
            yield (payload, t, start, stop, is_last and stop == end), stop - start
