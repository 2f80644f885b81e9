"""zstd and deflate. Their libraries are Python's, so a table hands its compressed spans here.

For zstd, the bytes of a block's elements are sorted into planes, and then compressed.
"""

import sys
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from .. import _core
from .._core import FormatError, Plan, Table, Tensor, TensorInfo
from .._threads import batched, ordered_map
from .sinks import Spool
from .sources import Source

Span = tuple[int, int, int, int]  # its number, its row, and where it begins and ends in the payload

_TASK_BYTES = 1 << 20
_REMOTE_TASK_BYTES = 16 << 20
_KEPT_INFLATED = 4

_MAX_WINDOW_LOG = 22  # the largest block
_SIGNS_OF_NO_MEMORY = ("Error -4 ", "not enough memory", "Unable to create ZSTD_")


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def raise_if_out_of_memory(error: Exception) -> None:
    """zlib and zstd report that with the exception that means damage. Only the text tells."""
    if any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY):
        raise MemoryError(str(error)) from None


class Zstd:
    """Compression at a level, or at the default if that is None."""

    def __init__(self, level: int | None) -> None:
        self._level = level

    @staticmethod
    def named(compression: object) -> "Zstd | None":
        match compression:
            case None:
                return None
            case "zstd":
                return Zstd(None)
            case ("zstd", int(level)) if not isinstance(level, bool):
                lowest, highest = _zstd().CompressionParameter.compression_level.bounds()
                if lowest <= level <= highest:
                    return Zstd(level)
                raise ValueError(f"zstd levels run from {lowest} to {highest}, not {level}")
        raise ValueError(f"compression is None, 'zstd' or ('zstd', level), not {compression!r}")

    def compressor(self, is_integer: bool) -> Any:
        """For use on one thread."""
        parameter = _zstd().CompressionParameter
        options = {parameter.compression_level: 1 if self._level is None else self._level}
        if self._level is None and not is_integer:
            # Repeats in floats are mostly chance. Ignoring them is both faster and smaller.
            options |= {parameter.hash_log: 6, parameter.min_match: 7}
        try:
            return _zstd().ZstdCompressor(options=options)
        except _zstd().ZstdError as error:
            raise_if_out_of_memory(error)
            raise


def compress(compressor: Any, block: Tensor, itemsize: int) -> bytes:
    """What to store for a block of bytes: itself, if it does not shrink."""
    planes = block.view(-1, itemsize).T.contiguous()
    compressor.set_pledged_input_size(block.size)
    # Each plane has statistics of its own, so each gets its own zstd blocks.
    try:
        parts = [compressor.compress(plane, compressor.FLUSH_BLOCK) for plane in planes[:-1]]
        parts.append(compressor.compress(planes[-1], compressor.FLUSH_FRAME))
    except _zstd().ZstdError as error:
        raise_if_out_of_memory(error)
        raise
    return b"".join(parts) if sum(map(len, parts)) < block.size else block.tobytes()


def _decompress(stored: Tensor, itemsize: int, size: int) -> Tensor | None:
    """A block's bytes. None unless ``stored`` is one frame of exactly that size."""
    if stored.size == size:
        return stored
    zstd = _zstd()
    options = {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG}
    try:
        decompressor = zstd.ZstdDecompressor(options=options)
        planes = decompressor.decompress(stored, size + 1)
    except zstd.ZstdError as error:
        raise_if_out_of_memory(error)
        return None
    if len(planes) != size or not decompressor.eof or decompressor.unused_data:
        return None
    return _core.frombuffer(planes, "uint8").view(itemsize, -1).T.contiguous()


def inflate(payload: TensorInfo, step: int = _TASK_BYTES) -> Iterator[bytes]:
    """A deflated payload in pieces, never beyond its recorded size. The last one verifies it."""
    damaged = "the file is damaged: {tensor} does not inflate"
    inflater, left, crc = zlib.decompressobj(-zlib.MAX_WBITS), payload.nbytes, 0
    for data in payload.source.chunks(payload.position, payload.size, step // 4):
        try:
            piece = inflater.decompress(data, step)
            while piece and (left := left - len(piece)) >= 0:
                crc = zlib.crc32(piece, crc)
                yield piece
                piece = inflater.decompress(inflater.unconsumed_tail, step)
        except zlib.error as error:
            raise_if_out_of_memory(error)
            raise FormatError(f"{damaged}: {str(error).rpartition(': ')[2]}") from None
        if left < 0 or inflater.eof:
            break
    if left or not inflater.eof:
        raise FormatError(f"{damaged} to its recorded size of {payload.nbytes} bytes")
    if payload.checksum not in (None, crc):
        raise FormatError("checksum mismatch in {tensor}")


def _deliver(plan: Plan, table: Table, spans: list[Span], is_slice: bool) -> None:
    def blocks(task: list[Span]) -> None:
        stored = plan.zstd_blocks(tuple(number for number, *_ in task))
        for (number, row, begin, end), block in zip(task, stored, strict=True):
            info = table[row]
            if (data := _decompress(block, info.dtype.itemsize, end - begin)) is None:
                problem = "does not decompress to its recorded size"
                block_number = begin // (info.block_size or 1)
                raise _about(row, FormatError(f"block {block_number} of {{tensor}} {problem}"))
            plan.deliver(number, data)

    def members(task: list[list[Span]]) -> None:
        for group in task:
            try:
                _deliver_inflated(plan, table[group[0][1]].base, group, is_slice)
            except FormatError as error:
                raise _about(group[0][1], error) from None

    first = table[spans[0][1]]
    if first.codec == "zstd":
        size = _REMOTE_TASK_BYTES if first.source.is_remote else _TASK_BYTES
        done = ordered_map(blocks, batched(((span, span[3] - span[2]) for span in spans), size))
    else:
        groups = (list(group) for _, group in groupby(spans, lambda span: table[span[1]].position))
        sized = ((group, group[-1][3] - group[0][2]) for group in groups)
        done = ordered_map(members, batched(sized, _TASK_BYTES))
    for _ in done:
        pass


def _deliver_inflated(plan: Plan, payload: TensorInfo, spans: list[Span], is_slice: bool) -> None:
    """Deflate can only be read from its start. So parts come from a copy, which is kept."""
    wanted = sum(end - begin for *_, begin, end in spans)
    if is_slice or payload.nbytes > 2 * max(wanted, _TASK_BYTES // 4):
        copy = _inflated_copy(payload)
        for number, _, begin, end in spans:
            plan.deliver(number, copy.read(begin, end - begin))
        return
    pieces, held, start = inflate(payload), bytearray(), 0
    for number, _, begin, end in spans:
        while start + len(held) < end:
            held += next(pieces)
        del held[: begin - start]
        start = begin
        plan.deliver(number, held[: end - begin])
    for _ in pieces:
        pass


def _inflated_copy(payload: TensorInfo) -> Source:
    source = payload.source
    copy: Source | None = source.inflated.get(payload.position)
    if copy is None and source.rooms:
        copy = source.rooms[payload.position]
        copy.fill(inflate(payload))
        source.inflated[payload.position] = copy
    elif copy is None:
        spool = Spool()
        for piece in inflate(payload):
            spool.append(piece)
        copy = spool.source()
        # A new dict each time, so that other threads never see one change.
        kept = [*source.inflated.items(), (payload.position, copy)]
        source.inflated = dict(kept[-_KEPT_INFLATED:])
    return copy


def _about(row: int, error: FormatError) -> FormatError:
    vars(error)["row"] = row
    return error


_core.set_decompressor(_deliver)
