"""Contents: what every format gives load, open, verify and the command."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from .._core import FormatError, Table, TensorInfo
from . import compression as compression  # which tells tables how to decompress
from . import trees
from .joined import table_of
from .records import metadata_of
from .sources import Source
from .trees import Unsupported

Key = str | int
Node = Any  # stands for one value of the tree

DATASET_MARK = "tensorlib.dataset"  # the metadata key of a manifest's version


class Contents:
    """One saved object: a tree whose tensors are the rows of a table.

    ``root`` is a tree of plain values, with a TensorInfo or an Unsupported for each tensor.
    ``length`` is how much of the source the object takes, if that may not be all. ``members`` has,
    by name, all that the file keeps a checksum of. ``simplified`` names the first thing, if any,
    that the file has and the tree does not keep.
    """

    def __init__(
        self,
        format: str,
        source: Source,
        root: Node,
        *,
        length: int | None = None,
        metadata: dict[str, str] | None = None,
        members: dict[str, TensorInfo] | None = None,
        simplified: str | None = None,
    ) -> None:
        self.format, self.sources, self.root = format, [source], root
        self.length = source.size if length is None else length
        self.metadata, self.members, self.simplified = metadata or {}, members or {}, simplified
        self.table = self._make_table()

    def _make_table(self) -> Table:
        root = self.root
        if type(root) is dict and trees.has_plain_keys(root) and trees.are_tensors(root.values()):
            return table_of(list(root.values()))
        infos = []
        for path, node, _ in trees.walk(root):
            if type(node) is TensorInfo:
                infos.append(node)
            if len(path) > trees.MAX_NESTING:
                raise trees.too_deep()
        return table_of(infos)

    def build(self, node: Node, leaves: Any) -> Any:
        """A node's value, with ``leaves[n]`` for row n."""
        return trees.Copier(self.table.numbers, leaves, self._refusal).copy(node)

    def may_have_objects(self) -> bool:
        return True

    def tree(self) -> Any:
        """The whole tree, with a TensorInfo or an Unsupported for each tensor."""
        return self.root

    def number_of(self, info: TensorInfo) -> int:
        """The row of a leaf of that tree."""
        return info.number if info.table is self.table else self.table.numbers[info]

    def peek(self, node: Node) -> tuple[type | None, int, bool]:
        """dict, list or None; the length; and whether open() should make a lazy view of it."""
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

    def children(self, node: Node) -> dict[Key, Node]:
        return node if isinstance(node, dict) else dict(enumerate(node))

    def find(self, node: Node, key: str) -> Node:
        """One child of a dict, without listing them all. Raises KeyError."""
        return node[key]

    def state_metadata(self, node: Node) -> Node | None:
        """The node of a state dict's ``_metadata``."""
        return metadata_of(node)

    def select(
        self, keys: Iterable[Any], rebuild: Callable[[list[Any]], list[Any]]
    ) -> tuple[dict[Any, Node], list[int]]:
        """The nodes of some top-level keys, and the rows in them.

        A state dict's ``_metadata`` comes along, under ``trees.METADATA``.
        """
        if self.peek(self.root)[0] is not dict:
            raise TypeError("keys= needs a file that holds a dict")
        children = self.children(self.root)
        children = dict(zip(rebuild(list(children)), children.values(), strict=True))
        try:
            nodes: dict[Any, Node] = {key: children[key] for key in keys}
        except KeyError as error:
            error.add_note("It was asked for with keys=, but is no top-level key of the file.")
            raise
        if (metadata := self.state_metadata(self.root)) is not None:
            nodes[trees.METADATA] = metadata
        seen: dict[int, bool] = defaultdict(bool)
        for node in nodes.values():
            self.build(node, seen)
        return nodes, sorted(seen)

    def verify_rest(self) -> None:
        """Checks the tree, and the members that hold no tensor."""
        try:
            self.build(self.root, range(len(self.table)))
        except FormatError:  # a tensor that we do not hold is no damage
            if not any(isinstance(node, Unsupported) for _, node, _ in trees.walk(self.root)):
                raise
        self.check_ragged(self.tree() if self.may_have_objects() else None)
        with_tensors = {(info.source, info.position) for info in self.table.numbers}
        for name, member in self.members.items():
            if (member.source, member.position) not in with_tensors:
                try:
                    Table([member]).verify(None)
                except FormatError as error:
                    raise named(error, f"member {trees.brief(name)}", member.source.label) from None

    def check_ragged(self, tree: Any) -> None:
        """Checks the offsets of each Ragged in a part of the tree."""
        if trees.has_objects(tree):
            from .ragged_checks import check_tree

            check_tree(tree, lambda info: self.table[self.number_of(info)])

    def require_unchanged(self) -> None:
        if any(source.has_changed() for source in self.sources):
            raise FormatError("the file has changed while it was being read")

    @property
    def is_manifest(self) -> bool:
        """True if the data is in the shards of a dataset."""
        return self.format == "tl" and DATASET_MARK in self.metadata

    def refuse_manifest(self) -> None:
        if self.is_manifest:
            raise FormatError("it is the manifest of a sharded dataset. Use tensorlib.dask.load")

    @cached_property
    def paths(self) -> Sequence[str]:
        """The first path to each row."""
        paths: dict[int, str] = {}
        for path, node, _ in trees.walk(self.tree()):
            if isinstance(node, TensorInfo) and (number := self.number_of(node)) not in paths:
                paths[number] = trees.path_text(path)
        return [paths.get(number, f"tensor {number}") for number in range(len(self.table))]

    def explain(self, error: FormatError) -> FormatError:
        """The table knows a tensor by its row. This puts its path in the message."""
        row = getattr(error, "row", None)
        if row is None:
            return error
        return named(error, self.paths[row], self.table[row].source.label)

    def _refusal(self, leaf: Unsupported) -> FormatError:
        path = next(path for path, node, _ in trees.walk(self.root) if node is leaf)
        advice = ". keys= or open() can read the rest" if path else ""
        return FormatError(
            f"{trees.path_text(path)} has {leaf.reason}, which tensorlib does not hold{advice}"
        )


def named(error: FormatError, name: str, label: str = "") -> FormatError:
    return FormatError(label + str(error).replace("{tensor}", name))


def _has_tensors_and_no_way_back(container: Any) -> bool:
    has_tensors = False
    for _, node, is_repeat in trees.walk(container):
        if is_repeat and node is container:
            return False
        has_tensors |= isinstance(node, trees.LEAVES)
    return has_tensors
