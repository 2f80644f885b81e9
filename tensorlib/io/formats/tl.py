"""The contents of a .tl object, as docs/format.md specifies them. The parsing is in C."""

from functools import partial
from typing import Any

from ..._core import Index, Tensor, object_length
from .. import entries, runs
from ..contents import entries_of
from ..entries import Entry
from ..sources import Source


def measure(file: object, head: bytes) -> tuple[bytes, int]:
    return head, object_length(head)


class TlContents:
    format, codec, verifies_slices = "tl", "zstd", True

    def __init__(self, source: Source) -> None:
        self._index = index = Index(source.data, source.start, source.end)
        self._entries, self.length, self.sources = index.entries, index.length, [source]
        # These are the extension's own methods, with no call in between.
        self.map, self.tree = self._entries.map, index.tree
        self.peek, self.members = index.peek, index.members
        self.find_metadata = index.find_metadata

    @property
    def metadata(self) -> dict[str, str]:
        return self._index.metadata

    def __len__(self) -> int:
        return len(self._entries)

    def describe(self, number: int) -> Entry:
        return entries.describe(self._entries, number)

    def read(self, numbers: list[int] | None) -> list[Tensor]:
        return entries.read(self._entries, numbers)

    def verify(self, numbers: list[int] | None) -> None:
        entries.verify(self._entries, numbers)

    def verify_rest(self) -> None:
        pass

    def fill(self, entry: Entry, picks: list[runs.Picks], target: Tensor) -> None:
        runs.fill(partial(entries.read_runs, self._entries, entry), entry, picks, target)

    def outline(self) -> Any:
        return self.tree(entries_of(self))

    def find(self, position: int, key: str, /) -> int | None:
        return self._index.find(position, key.encode("utf-8", "surrogatepass"))
