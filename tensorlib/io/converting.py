"""Saves what one file holds as another, a few megabytes at a time."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from .. import _core
from .._core import Tensor
from .._engine import trees
from .._engine.contents import Contents
from .._engine.entries import Entry
from .._engine.plans import Parts
from .._engine.records import Record
from .._engine.runs import contiguous_strides
from .._threads import batched

_PART_BYTES = 16 << 20

# No format that is written can share a container, so each use becomes a copy.
_FREE_REPETITION = 1 << 20
_MAX_REPETITION = 16


class Conversion:
    """``tree`` is saved with stand-ins for tensors, and ``supply`` gives their elements.

    ``loss`` names the first object, if any, that can be saved only as a plain dict or list.
    """

    def __init__(self, contents: Contents, position: int) -> None:
        self._contents = contents
        self._stand_ins: dict[int, Tensor] = {}
        self._entries: dict[int, Entry] = {}  # by the address of the stand-in
        self.tree = contents.tree(self, position)
        _check_repetition(self.tree)
        self.loss = _loss_of_class(self.tree)
        self.tree = _without_sets(self.tree)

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
        for batch in batched(((entry, entry.nbytes) for entry in entries), _PART_BYTES):
            small = sorted({entry.number for entry in batch if entry.nbytes <= _PART_BYTES})
            loaded = dict(zip(small, self._contents.read(small), strict=True))
            for entry in batch:
                yield [loaded[entry.number]] if entry.number in loaded else self._parts(entry)
            loaded.clear()

    def _parts(self, entry: Entry) -> Parts:
        """Cuts along the first axis whose rows are small enough."""
        shape = entry.shape
        row_sizes = contiguous_strides(shape, entry.dtype.itemsize)
        axis = next(axis for axis, size in enumerate(row_sizes) if size <= _PART_BYTES)
        rows = _PART_BYTES // row_sizes[axis]
        for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], rows)):
            picks: list[Any] = [range(position, position + 1) for position in outer]
            picks += [range(start, min(start + rows, shape[axis])), *map(range, shape[axis + 1 :])]
            part = _core.empty([len(along) for along in picks], entry.dtype)
            self._contents.fill(entry, picks, part)
            yield part
        if not self._contents.verifies_slices:
            self._contents.verify([entry.number])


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


def _loss_of_class(root: Any) -> str | None:
    for path, node, _ in trees.walk(root):
        if isinstance(node, Record | set | frozenset):
            name = node.type_name if isinstance(node, Record) else type(node).__name__
            return f"{trees.place_text(path)}, of the class {trees.brief(name)}"
    return None


def _without_sets(root: Any) -> Any:
    """Every pickled module has a set, and no format that is written does. They become lists."""
    holder = [root]
    for _, node, is_repeat in trees.walk(holder):
        if isinstance(node, dict | list) and not is_repeat:
            for key, member in trees.members(node):
                if isinstance(member, set | frozenset):
                    node[key] = sorted(member, key=trees.shown)
    return holder[0]
