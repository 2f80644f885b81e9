"""Walking what a file holds. It may share its containers and have cycles, so nothing recurses."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from .records import metadata_of

CONTAINERS = (dict, list, tuple, set, frozenset)

_LONGEST_KEY = 200
_PLAIN_KEYS = {str, int}


# Steps of a path: into a key that is more than a plain value, and into a state dict's _metadata.
IN_KEY, METADATA = object(), object()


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


def has_plain_keys(mapping: dict[Any, Any]) -> bool:
    return _PLAIN_KEYS.issuperset(map(type, mapping))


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


def shown(value: Any) -> str:
    """A key or a plain value as it is written in messages, with control characters escaped."""
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(brief, value))}{',' if len(value) == 1 else ''})"
    return repr(value) if _is_plain(value) else "<key>" if value is IN_KEY else "<that key>"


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
