"""Takes Dask arrays out of a tree and puts them back. Its containers keep their classes."""

import copy
from collections.abc import Iterator
from typing import Any

import dask.array as da

from ..io.trees import members

_MAX_NESTING = 250  # that of a .tl file, less what the manifest adds
_MAX_VALUES = 1 << 30  # each takes at least a byte of a .tl file's index


class Split:
    """``rest`` is the tree with None for each Dask array. A shared container is walked once."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        # By id: the container itself, to keep that id; what stands for it; how many values it has.
        self._walked: dict[int, tuple[Any, Any, int]] = {}
        self.rest, _ = self._without_arrays(tree, 0)

    def arrays(self) -> list[tuple[da.Array, list[list[Any]]]]:
        """Each array with the paths to its places. A shared container is written out here."""
        found: dict[str, tuple[da.Array, list[list[Any]]]] = {}
        for path, array in self._places(self._tree, []):
            found.setdefault(array.name, (array, []))[1].append(path)
        return list(found.values())

    def _without_arrays(self, node: Any, depth: int) -> tuple[Any, int]:
        if depth > _MAX_NESTING:
            raise ValueError(
                f"cannot save it: it is nested over {_MAX_NESTING} deep, or is a cycle"
            )
        if not isinstance(node, dict | list | tuple):
            return None if isinstance(node, da.Array) else node, 1
        if id(node) not in self._walked:
            changes, count = {}, 1
            for key, member in members(node):
                rest, values = self._without_arrays(member, depth + 1)
                count += values
                if rest is not member:
                    changes[key] = rest
            if count > _MAX_VALUES:
                raise ValueError(
                    "cannot save it: its shared containers, written out, hold over a billion values"
                )
            self._walked[id(node)] = node, _copy_with(node, changes) if changes else node, count
        return self._walked[id(node)][1:]

    def _places(self, node: Any, path: list[Any]) -> Iterator[tuple[list[Any], da.Array]]:
        if isinstance(node, da.Array):
            yield path, node
        elif isinstance(node, dict | list | tuple) and self._without_arrays(node, 0)[0] is not node:
            for key, member in members(node):
                yield from self._places(member, [*path, key])


def put(node: Any, path: list[Any], value: Any) -> Any:
    """The tree with ``value`` at ``path``. It changes dicts and lists in place."""
    if not path:
        return value
    member = put(node[path[0]], path[1:], value)
    if isinstance(node, tuple):
        return _copy_with(node, {path[0]: member})
    node[path[0]] = member
    return node


def _copy_with(container: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(container, tuple):
        items = _copy_with(list(container), changes)
        return getattr(type(container), "_make", tuple)(items)
    try:
        result = copy.copy(container)
        for key, value in changes.items():
            result[key] = value
    except TypeError:  # a frozen class, which a file holds as a plain dict or list anyway
        if type(container) in (dict, list):
            raise
        return _copy_with((dict if isinstance(container, dict) else list)(container), changes)
    return result
