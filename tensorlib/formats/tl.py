"""The contents of a .tl object, as docs/format.md specifies them. The parsing is in C."""

from functools import partial
from typing import Any

from .._core import Index, Tensor
from .._engine import entries, runs
from .._engine.contents import Key, entries_of
from .._engine.entries import Entry
from .._streams.sources import Source


class TlContents:
    format, codec, verifies_slices = "tl", "zstd", True

    def __init__(self, source: Source) -> None:
        self._index = Index(*source)
        self._entries = self._index.entries
        self.length, self.sources = self._index.length, [source]

    @property
    def metadata(self) -> dict[str, str]:
        return self._index.metadata

    def __len__(self) -> int:
        return len(self._entries)

    def describe(self, number: int) -> Entry:
        return entries.describe(self._entries, number)

    def read(self, numbers: list[int] | None) -> list[Tensor]:
        return entries.read(self._entries, numbers)

    def map(self, numbers: list[int] | None) -> list[Tensor]:
        return self._entries.map(numbers)

    def verify(self, numbers: list[int] | None) -> None:
        entries.verify(self._entries, numbers)

    def fill(self, entry: Entry, picks: list[runs.Picks], target: Tensor) -> None:
        runs.fill(partial(entries.read_runs, self._entries, entry), entry, picks, target)

    def tree(self, leaves: Any, position: int = 0, /) -> Any:
        return self._index.tree(leaves, position)

    def outline(self) -> Any:
        return self.tree(entries_of(self))

    def peek(self, position: int, /) -> tuple[type | None, int, bool]:
        return self._index.peek(position)

    def find(self, position: int, key: str, /) -> int | None:
        return self._index.find(position, key.encode("utf-8", "surrogatepass"))

    def members(self, position: int, /) -> dict[Key, int]:
        return self._index.members(position)
