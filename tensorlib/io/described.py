"""The contents of a file of another format: a tree of plain values, with Stored for tensors."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from .. import _core
from .._core import FormatError, Tensor
from . import deflate, extents, trees
from .contents import Key, Unheld
from .entries import Entry
from .records import Record, Size, metadata_of
from .runs import Picks
from .stored import Extent, Medium, Stored

MAX_NESTING = 1000
_MAX_TUPLE_NESTING = 256

# Views can repeat what is stored, and come back as copies.
_FREE_EXPANSION = 1 << 30
_MAX_EXPANSION = 100

_Leaf = Callable[[Stored | Unheld], Any]


def too_deep() -> FormatError:
    return FormatError(f"its values are nested more than {MAX_NESTING} deep, which is the limit")


class Described:
    """``checked`` has all that the file keeps a checksum of, by name. ``simplified`` names the
    first thing, if any, that the file has and the tree does not keep."""

    codec, verifies_slices = "deflate", False

    def __init__(
        self,
        format: str,
        root: Any,
        medium: Medium,
        *,
        length: int | None = None,
        metadata: dict[str, str] | None = None,
        checked: dict[str, Extent] | None = None,
        simplified: str | None = None,
    ) -> None:
        self.checked, self.simplified = checked or {}, simplified
        self.format, self._root, self.sources = format, root, [medium.source]
        self.length = medium.size if length is None else length
        self._metadata = metadata or {}
        self._tensors = _number_tensors(root)
        self._extents = extents.Extents()

    @property
    def root(self) -> Any:
        return self._root

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._metadata)

    def __len__(self) -> int:
        return len(self._tensors)

    def describe(self, number: int) -> Entry:
        return extents.describe(self._stored(number))

    def read(self, numbers: list[int] | None) -> list[Tensor]:
        listed = self._listed(numbers)
        tensors = [_core.empty(stored.shape, stored.dtype) for stored in listed]
        self._extents.read(list(zip(listed, tensors, strict=True)))
        return tensors

    def map(self, numbers: list[int] | None) -> list[Tensor | None]:
        listed = self._listed(numbers)
        tensors = extents.map_all(listed)
        return [tensors.get(stored.number) for stored in listed]

    def verify(self, numbers: list[int] | None) -> None:
        self._extents.read([(stored, None) for stored in self._listed(numbers)])

    def verify_rest(self) -> None:
        in_tensors = {(stored.extent.medium, stored.extent.offset) for stored in self._tensors}
        for name, extent in self.checked.items():
            if extent.crc32 is not None and (extent.medium, extent.offset) not in in_tensors:
                for _ in deflate.pieces(extent, f"member {trees.brief(name)}"):
                    pass

    def fill(self, entry: Entry, picks: list[Picks], target: Tensor) -> None:
        stored = self._stored(entry.number)
        is_whole = all(
            isinstance(along, range) and along == range(extent)
            for along, extent in zip(picks, stored.shape, strict=True)
        )
        if is_whole and target.is_contiguous():
            self._extents.read([(stored, target)])
            return
        self._extents.read_part(stored, picks, target)
        if is_whole:
            self.verify([entry.number])

    def tree(self, leaves: Any, position: int = 0, /) -> Any:
        def leaf(node: Stored | Unheld) -> Any:
            if isinstance(node, Unheld):
                raise self._refusal(node)
            return leaves[node.number]

        return _Copier(leaf).copy(self._node_at(position))

    def outline(self) -> Any:
        def leaf(node: Stored | Unheld) -> Any:
            return node if isinstance(node, Unheld) else extents.describe(node)

        return _Copier(leaf).copy(self.root)

    def peek(self, position: int, /) -> tuple[type | None, int, bool]:
        node = self._node_at(position)
        if not isinstance(node, dict | list | tuple):
            return None, 0, False
        is_plain = type(node) in (list, tuple) or (
            isinstance(node, dict)
            and type(node) in (dict, OrderedDict)
            and trees.has_plain_keys(node)
        )
        # A view would lose a Record's name, the identity of keys, and the end of a cycle.
        is_lazy = is_plain and _has_tensors_and_no_way_back(node)
        return dict if isinstance(node, dict) else list, len(node), is_lazy

    def find(self, position: int, key: str, /) -> int | None:
        return self.members(position).get(key)

    def find_metadata(self, position: int, /) -> int | None:
        node = self._node_at(position)
        return None if metadata_of(node) is None else self._listing[1][id(node)] + len(node)

    def members(self, position: int, /) -> dict[Key, int]:
        node = self._node_at(position)
        first = self._listing[1][id(node)]
        return {key: at for at, (key, _) in enumerate(trees.members(node), first)}

    def _stored(self, number: int) -> Stored:
        return self._tensors[number]

    def _listed(self, numbers: list[int] | None) -> list[Stored]:
        return list(map(self._stored, range(len(self)) if numbers is None else numbers))

    def _node_at(self, position: int) -> Any:
        return self._listing[0][position] if position else self.root

    @cached_property
    def _listing(self) -> tuple[list[Any], dict[int, int]]:
        """Every value by position, and where the members of each container start."""
        nodes, starts = [self.root], {}
        for node in nodes:
            if isinstance(node, dict | list | tuple) and id(node) not in starts:
                starts[id(node)] = len(nodes)
                nodes.extend(node.values() if isinstance(node, dict) else node)
                if (metadata := metadata_of(node)) is not None:
                    nodes.append(metadata)
        return nodes, starts

    def _refusal(self, unheld: Unheld) -> FormatError:
        path = next(path for path, node, _ in trees.walk(self.root) if node is unheld)
        advice = ". keys= or open() can read the rest" if path else ""
        return FormatError(
            f"{trees.path_text(path)} has {unheld.dtype}, which tensorlib does not hold{advice}"
        )


def _has_tensors_and_no_way_back(container: Any) -> bool:
    has_tensors = False
    for _, node, is_repeat in trees.walk(container):
        if is_repeat and node is container:
            return False
        has_tensors |= isinstance(node, (Stored, Unheld))
    return has_tensors


def _number_tensors(root: Any) -> list[Stored]:
    """The distinct tensors of a tree, which must be within the limits."""
    numbers: dict[object, int] = {}
    tensors: list[Stored] = []
    for path, node, _ in trees.walk(root):
        if isinstance(node, Stored):
            node.number = numbers.setdefault(node.identity(), len(tensors))
            if node.number == len(tensors):
                tensors.append(node)
        if len(path) > MAX_NESTING:
            raise too_deep()
    needed = sum(stored.nbytes for stored in tensors)
    distinct = {stored.extent for stored in tensors}
    held = sum(extent.nbytes for extent in distinct)
    in_file = sum(extent.deflated or extent.nbytes for extent in distinct)
    if needed - held > _FREE_EXPANSION + _MAX_EXPANSION * in_file:
        raise FormatError(
            f"its views repeat {held} bytes to make {needed}. They may add at most 1 GiB plus "
            f"{_MAX_EXPANSION} times what is in the file"
        )
    return tensors


def set_items(target: dict[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> None:
    """A Counter's own update would count the pairs."""
    (OrderedDict if type(target) is OrderedDict else dict).update(target, pairs)


def _blank(record: Record) -> Record:
    blank = Record(record.type_name)
    vars(blank).update(vars(record))
    return blank


class _Copier:
    """Copies a tree with other leaves. What was shared stays shared, and cycles stay cycles."""

    def __init__(self, leaf: _Leaf) -> None:
        self._leaf = leaf
        self._copies: dict[int, Any] = {}
        self._unfilled: list[Any] = []

    def copy(self, root: Any) -> Any:
        result = self._value(root)
        while self._unfilled:
            node = self._unfilled.pop()
            copy = self._copies[id(node)]
            if isinstance(node, dict):
                keys = node if trees.has_plain_keys(node) else map(self._key, node)
                set_items(copy, zip(keys, map(self._value, node.values()), strict=True))
                if (metadata := metadata_of(node)) is not None:
                    copy._metadata = self._value(metadata)
            elif isinstance(node, list):
                copy.extend(map(self._value, node))
            else:
                copy.update(map(self._key, node))
        return result

    def _value(self, node: Any, depth: int = 0) -> Any:
        if isinstance(node, (Stored, Unheld)):
            return self._leaf(node)
        if not isinstance(node, trees.CONTAINERS):
            return node
        if id(node) not in self._copies:
            self._copies[id(node)] = self._start(node, depth)
        return self._copies[id(node)]

    def _start(self, node: Any, depth: int) -> Any:
        """Only what cannot be filled later is made whole at once."""
        if isinstance(node, frozenset):
            return frozenset(map(self._key, node))
        if not isinstance(node, tuple):
            self._unfilled.append(node)
            return _blank(node) if isinstance(node, Record) else type(node)()
        if depth == _MAX_TUPLE_NESTING:
            raise FormatError(f"its tuples are nested more than {depth} deep, which is the limit")
        items = list(node)
        for at, item in enumerate(items):
            items[at] = self._value(item, depth + 1)
        return Size(items) if type(node) is Size else tuple(items)

    def _key(self, node: Any) -> Any:
        if isinstance(node, tuple):
            return tuple(map(self._key, node))
        if not isinstance(node, Stored | Unheld):
            return self._value(node)
        # A tensor is unhashable.
        return self._copies.setdefault(id(node), Record("tensor", {"value": self._leaf(node)}))
