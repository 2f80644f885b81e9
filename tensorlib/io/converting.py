"""Saves what one file holds as another, a few megabytes at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from .. import _core
from .._core import FormatError, Tensor
from .._threads import batched
from . import trees
from .contents import Contents
from .entries import Entry
from .files import blame
from .plans import Parts
from .runs import contiguous_strides

_PART_BYTES = 16 << 20

# No format that is written can share a container, so each use becomes a copy.
_FREE_REPETITION = 1 << 20
_MAX_REPETITION = 16


class StandIns:
    """A file's tensors by number, to be saved in their place. ``supply`` gives their elements."""

    def __init__(self, contents: Contents, part_bytes: int) -> None:
        self._contents, self._part_bytes = contents, part_bytes
        self._stand_ins: dict[int, Tensor] = {}
        self._entries: dict[int, Entry] = {}  # by the address of the stand-in

    def __getitem__(self, number: int) -> Tensor:
        """It has the tensor's dtype and shape, and the memory of one element."""
        if number not in self._stand_ins:
            entry = self._contents.describe(number)
            stand_in = _core.broadcast_to(_core.empty((), entry.dtype), entry.shape)
            self._stand_ins[number] = stand_in
            self._entries[stand_in.data_ptr()] = entry
        return self._stand_ins[number]

    def supply(self, stand_ins: list[Tensor]) -> Iterator[Parts]:
        entries = [self._entries[t.data_ptr()] for t in stand_ins]
        for batch in batched(((entry, entry.nbytes) for entry in entries), self._part_bytes):
            small = sorted({entry.number for entry in batch if entry.nbytes <= self._part_bytes})
            with self._reading():
                loaded = dict(zip(small, self._contents.read(small), strict=True))
            for entry in batch:
                yield [loaded[entry.number]] if entry.number in loaded else self._parts(entry)
            loaded.clear()

    def _parts(self, entry: Entry) -> Parts:
        """Cuts along the first axis whose rows are small enough."""
        shape = entry.shape
        row_sizes = contiguous_strides(shape, entry.dtype.itemsize)
        axis = next(axis for axis, size in enumerate(row_sizes) if size <= self._part_bytes)
        rows = self._part_bytes // row_sizes[axis]
        for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], rows)):
            picks: list[Any] = [range(position, position + 1) for position in outer]
            picks += [range(start, min(start + rows, shape[axis])), *map(range, shape[axis + 1 :])]
            part = _core.empty([len(along) for along in picks], entry.dtype)
            with self._reading():
                self._contents.fill(entry, picks, part)
            yield part
        if not self._contents.verifies_slices:
            with self._reading():
                self._contents.verify([entry.number])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """A fault of the source must be found, and be put down to it, before the save commits."""
        try:
            yield
        except OSError as error:
            blame(error, self._contents.sources[0].name)
            raise
        for source in self._contents.sources:
            if hasattr(source.data, "has_changed") and source.data.has_changed():
                raise FormatError("the file has changed while it was being read")


class Conversion(StandIns):
    """``tree`` is the value at a position, with stand-ins for its tensors."""

    def __init__(self, contents: Contents, position: int) -> None:
        super().__init__(contents, _PART_BYTES)
        with self._reading():
            self.tree = contents.tree(self, position)
        _check_repetition(self.tree)


def _check_repetition(root: Any) -> None:
    """Refuses a cycle, and sharing that would make a huge file of a small one."""
    sizes: dict[int, int] = {}  # of each finished container, with all that is shared written out
    open_: list[list[int]] = [[0, 0]]  # the id and the size so far of each that is not
    distinct, seen = 0, set()

    def close(depth: int) -> None:
        while len(open_) > depth + 1:
            identity, size = open_.pop()
            sizes[identity] = size
            open_[-1][1] += size

    for path, node, is_repeat in trees.walk(root):
        close(len(path))
        if is_repeat and id(node) not in sizes:
            raise ValueError(f"cannot save {trees.path_text(path)}: it contains itself")
        for value in (node, *path[-1:]):
            weight = 1 + trees.bulk(value) // 64
            distinct += 1 if weight == 1 or id(value) in seen else weight
            open_[-1][1] += weight
            if weight > 1:
                seen.add(id(value))
        if is_repeat:
            open_[-1][1] += min(sizes[id(node)], 2**62)
        elif isinstance(node, trees.CONTAINERS):
            open_.append([id(node), 0])
    close(0)
    if open_[0][1] > _FREE_REPETITION + _MAX_REPETITION * distinct:
        raise ValueError(
            f"cannot save it: its shared values, written out, make it over {_MAX_REPETITION} times "
            "as large"
        )
