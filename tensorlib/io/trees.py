"""Walking and copying a file's tree. It may be deep, and have cycles, so nothing recurses."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import Any, TypeGuard

from .._core import FormatError, TensorInfo
from .records import Record, Size, metadata_of

CONTAINERS = (dict, list, tuple, set, frozenset)

MAX_NESTING = 1000
_MAX_TUPLE_NESTING = 256
_LONGEST_KEY = 200
_PLAIN_KEYS = {str, int}
_MAX_KEYS_PER_HASH = 256


# Steps of a path: into a key that is more than a plain value, and into a state dict's _metadata.
IN_KEY, METADATA = object(), object()


class Unsupported:
    """Stands for a tensor of a dtype or kind that tensorlib does not hold, so the rest can load."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


LEAVES = (TensorInfo, Unsupported)


def too_deep() -> FormatError:
    return FormatError(f"its values are nested more than {MAX_NESTING} deep, which is the limit")


def walk(root: Any, *, with_metadata: bool = True) -> Iterator[tuple[list[Any], Any, bool]]:
    """Each value in order: the keys that lead to it, itself, and if it is a container seen before.

    The list of keys is reused from one value to the next.
    """
    path: list[Any] = []
    yield path, root, False
    if not isinstance(root, CONTAINERS):
        return
    seen, stack = {id(root)}, [_steps(root, with_metadata)]
    path.append(None)
    while stack:
        for path[-1], node in stack[-1]:
            is_container = isinstance(node, CONTAINERS) and (
                len(node) > 0 or (with_metadata and metadata_of(node) is not None)
            )
            is_repeat = is_container and id(node) in seen
            yield path, node, is_repeat
            if is_container and not is_repeat:
                seen.add(id(node))
                stack.append(_steps(node, with_metadata))
                path.append(None)
                break
        else:
            stack.pop()
            path.pop()


def members(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, dict) else enumerate(container)


def are_tensors(nodes: Iterable[Any]) -> bool:
    """Most trees are flat, and such members need no Python code run for each."""
    return {TensorInfo}.issuperset(map(type, nodes))


def has_plain_keys(mapping: dict[Any, Any]) -> bool:
    return _PLAIN_KEYS.issuperset(map(type, mapping))


def check_hashes(keys: Iterable[Any]) -> None:
    """Keys that are made to collide would take quadratic time to put in a dict or a set."""
    if max(Counter(map(hash, keys)).values(), default=0) > _MAX_KEYS_PER_HASH:
        raise FormatError(f"over {_MAX_KEYS_PER_HASH} keys have the same hash")


def has_objects(root: Any) -> bool:
    """True if there is a Record or a Size in it. No Python code runs for each member."""
    if not isinstance(root, CONTAINERS):
        return False
    waiting: list[Any] = [[root]]
    seen = set()
    while waiting:
        nodes = waiting.pop()
        kinds = set(map(type, nodes))
        if Record in kinds or Size in kinds:
            return True
        if not any(issubclass(kind, CONTAINERS) for kind in kinds):
            continue
        for node in nodes:
            if isinstance(node, CONTAINERS) and id(node) not in seen:
                seen.add(id(node))
                waiting.append(node)
                if isinstance(node, dict):
                    waiting += [node.values(), [metadata_of(node)]]
    return False


def _steps(container: Any, with_metadata: bool) -> Iterator[tuple[Any, Any]]:
    if not isinstance(container, dict):
        return enumerate(container)
    steps = iter(container.items()) if has_plain_keys(container) else _keys_and_members(container)
    metadata = metadata_of(container) if with_metadata else None
    return steps if metadata is None else chain(steps, [(METADATA, metadata)])


def _keys_and_members(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, member in mapping.items():
        if not _is_plain(key):
            yield IN_KEY, key
        yield key, member


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):  # one that is a key is small
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bytes | int | float | complex)


def _is_flat(value: Any) -> TypeGuard[tuple[Any, ...]]:
    return (
        type(value) is tuple
        and len(value) < 10
        and not any(isinstance(v, CONTAINERS) for v in value)
    )


def shown(value: Any) -> str:
    """A key or a plain value as it is written in messages, with control characters escaped."""
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(brief, value))}{',' if len(value) == 1 else ''})"
    if type(value) is Record and _is_flat(arguments := value.get("__args__")) and len(value) == 1:
        return (
            f"{brief(value.type_name.rpartition('.')[2])[1:-1]}({', '.join(map(brief, arguments))})"
        )
    if isinstance(value, (*CONTAINERS, *LEAVES)):
        return "<that key>"
    return "<key>" if value is IN_KEY else repr(value)


def brief(value: Any) -> str:
    """The start of that, with no work on the rest: a file can use one huge value many times."""
    if isinstance(value, int) and bulk(value) > _LONGEST_KEY:
        return f"<an int of {value.bit_length()} bits>"
    return shown(value[:_LONGEST_KEY] if isinstance(value, str | bytes) else value)[:_LONGEST_KEY]


def bulk(value: Any) -> int:
    """About how many bytes a string or an int takes. It is 0 for anything else."""
    if isinstance(value, int):
        return value.bit_length() // 8
    return len(value) if isinstance(value, str | bytes) else 0


def place_text(path: list[Any]) -> str:
    """For a value that need not be a tensor."""
    return path_text(path) if path else "the object"


def path_text(path: list[Any]) -> str:
    steps = ("._metadata" if key is METADATA else f"[{brief(key)}]" for key in path)
    return "".join(steps) or "the tensor"


def set_items(target: dict[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> None:
    """A Counter's own update would count the pairs."""
    (OrderedDict if type(target) is OrderedDict else dict).update(target, pairs)


def _blank(record: Record) -> Record:
    blank = Record(record.type_name)
    vars(blank).update(vars(record))
    return blank


class Copier:
    """Copies a tree, with ``leaves[numbers[info]]`` for each tensor. ``refuse`` makes the error for
    one that is unsupported. What was shared stays shared, and cycles stay cycles."""

    def __init__(
        self, numbers: dict[Any, int], leaves: Any, refuse: Callable[[Any], Exception]
    ) -> None:
        self._numbers, self._leaves, self._refuse = numbers, leaves, refuse
        self._copies: dict[int, Any] = {}
        self._unfilled: list[Any] = []

    def copy(self, root: Any) -> Any:
        result = self._value(root)
        while self._unfilled:
            node = self._unfilled.pop()
            copy = self._copies[id(node)]
            if isinstance(node, dict):
                keys = node if has_plain_keys(node) else map(self._key, node)
                set_items(copy, zip(keys, self._values(node.values()), strict=True))
                if (metadata := metadata_of(node)) is not None:
                    copy._metadata = self._value(metadata)
            elif isinstance(node, list):
                copy.extend(self._values(node))
            else:
                copy.update(map(self._key, node))
        return result

    def _values(self, nodes: Collection[Any]) -> Iterator[Any]:
        if are_tensors(nodes):
            return map(self._leaves.__getitem__, map(self._numbers.__getitem__, nodes))
        return map(self._value, nodes)

    def _leaf(self, node: TensorInfo | Unsupported) -> Any:
        if isinstance(node, Unsupported):
            raise self._refuse(node)
        return self._leaves[self._numbers[node]]

    def _value(self, node: Any, depth: int = 0) -> Any:
        if isinstance(node, LEAVES):
            return self._leaf(node)
        if not isinstance(node, CONTAINERS):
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
        if not isinstance(node, LEAVES):
            return self._value(node)
        # A tensor is unhashable.
        return self._copies.setdefault(id(node), Record("tensor", {"value": self._leaf(node)}))
