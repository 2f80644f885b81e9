"""Turns a format's entries into tensors. C reads raw blocks; compressed ones are unpacked here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._core import Entries, FormatError, Tensor
from .._threads import batched, ordered_map
from .compression import decompress

_TASK_BYTES = 1 << 20
_REMOTE_TASK_BYTES = 16 << 20


class Entry:
    """``strides`` are those in the file, in bytes, or None for C order."""

    __slots__ = (
        "block_size", "dtype", "is_compressed", "nbytes", "number", "shape", "stored_nbytes",
        "strides",
    )  # fmt: skip

    def __init__(
        self,
        number: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        nbytes: int,
        stored_nbytes: int,
        block_size: int,
        is_compressed: bool,
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self.number, self.dtype, self.shape, self.strides = number, dtype, shape, strides
        self.nbytes, self.stored_nbytes = nbytes, stored_nbytes
        self.block_size, self.is_compressed = block_size, is_compressed

    def size_of_block(self, block: int) -> int:
        return min(self.block_size, self.nbytes - block * self.block_size)


def describe(entries: Entries, number: int) -> Entry:
    return Entry(number, *entries.describe(number))


def read(entries: Entries, numbers: list[int] | None) -> list[Tensor]:
    """The listed tensors, or all."""
    tensors = entries.read(numbers)
    if entries.any_coded:
        targets = dict(zip(_listed(entries, numbers), tensors, strict=True))

        def fill(entry: Entry, block: int, stored: Tensor) -> None:
            start = block * entry.block_size
            whole = _as_bytes(targets[entry.number])
            _inflate(entry, block, stored, whole[start : start + entry.block_size])

        _for_blocks(entries, fill, _compressed_blocks(entries, targets))
    return tensors


def verify(entries: Entries, numbers: list[int] | None) -> None:
    entries.verify(numbers)
    if entries.any_coded:
        blocks = _compressed_blocks(entries, _listed(entries, numbers))
        _for_blocks(entries, _inflated, blocks)


def read_runs(entries: Entries, entry: Entry, starts: np.ndarray[Any, Any], target: Tensor) -> None:
    """Fills a contiguous target with equal runs of an entry's bytes, one from each start."""
    order = np.argsort(starts)
    if not entry.is_compressed:
        entries.read_runs(entry.number, _core.from_numpy(starts), _core.from_numpy(order), target)
        return
    runs, starts = _as_bytes(target).view(len(starts), -1), starts[order]
    size, block_size = runs.shape[1], entry.block_size

    def scatter(entry: Entry, block: int, stored: Tensor) -> None:
        begin = block * block_size
        end = begin + entry.size_of_block(block)
        low, high = np.searchsorted(starts, (begin - size + 1, end))
        data = _inflated(entry, block, stored)
        for start, run in zip(starts[low:high].tolist(), order[low:high].tolist(), strict=True):
            first, last = max(start, begin), min(start + size, end)
            runs[run, first - start : last - start] = data[first - begin : last - begin]

    def touched() -> Iterator[tuple[Entry, int]]:
        done = 0
        for start in starts.tolist():
            end = (start + size - 1) // block_size + 1
            yield from ((entry, block) for block in range(max(start // block_size, done), end))
            done = end

    _for_blocks(entries, scatter, touched())


def _listed(entries: Entries, numbers: list[int] | None) -> Sequence[int]:
    return range(len(entries)) if numbers is None else numbers


def _as_bytes(t: Tensor) -> Tensor:
    return t.view(-1).view("uint8")


def _compressed_blocks(entries: Entries, numbers: Iterable[int]) -> Iterator[tuple[Entry, int]]:
    for number in numbers:
        entry = describe(entries, number)
        if entry.is_compressed:
            yield from ((entry, block) for block in range(-(-entry.nbytes // entry.block_size)))


def _for_blocks(
    entries: Entries,
    work: Callable[[Entry, int, Tensor], object],
    blocks: Iterable[tuple[Entry, int]],
) -> None:
    """Gives ``work`` each block as it is stored."""

    def run(batch: list[tuple[Entry, int]]) -> None:
        pairs = tuple((entry.number, block) for entry, block in batch)
        for (entry, block), stored in zip(batch, entries.coded_blocks(pairs), strict=True):
            work(entry, block, stored)

    sized = (((entry, block), entry.size_of_block(block)) for entry, block in blocks)
    tasks = batched(sized, _REMOTE_TASK_BYTES if entries.is_remote else _TASK_BYTES)
    for _ in ordered_map(run, tasks):
        pass


def _inflate(entry: Entry, block: int, stored: Tensor, target: Tensor) -> Tensor:
    if decompress(stored, entry.dtype.itemsize, target):
        return target
    error = FormatError(f"block {block} of {{tensor}} does not decompress to its recorded size")
    vars(error)["entry"] = entry.number
    raise error


def _inflated(entry: Entry, block: int, stored: Tensor) -> Tensor:
    return _inflate(entry, block, stored, _core.empty(entry.size_of_block(block), "uint8"))
