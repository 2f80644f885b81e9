"""The zstd codec: the bytes of a block's elements are sorted into planes, then compressed."""

import sys
from typing import Any

from .. import _core
from .._core import Tensor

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


class Codec:
    """Compression at a level, or at the default if that is None."""

    def __init__(self, level: int | None) -> None:
        self._level = level

    @staticmethod
    def named(compression: object) -> "Codec | None":
        match compression:
            case None:
                return None
            case "zstd":
                return Codec(None)
            case ("zstd", int(level)) if not isinstance(level, bool):
                lowest, highest = _zstd().CompressionParameter.compression_level.bounds()
                if lowest <= level <= highest:
                    return Codec(level)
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


def decompress(stored: Tensor, itemsize: int, block: Tensor) -> bool:
    """Fills a block of bytes. False unless ``stored`` is one frame of exactly that size."""
    if stored.size == block.size:
        block.copy_(stored)
        return True
    zstd = _zstd()
    options = {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG}
    try:
        decompressor = zstd.ZstdDecompressor(options=options)
        planes = decompressor.decompress(stored, block.size + 1)
    except zstd.ZstdError as error:
        raise_if_out_of_memory(error)
        return False
    if len(planes) != block.size or not decompressor.eof or decompressor.unused_data:
        return False
    block.view(-1, itemsize).copy_(_core.frombuffer(planes, "uint8").view(itemsize, -1).T)
    return True
