"""Reading the tree of a .tl object, as docs/format.md specifies it. The parsing is in C."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from .._core import FormatError, Index

Key = str | int


def select(index: Index, keys: Iterable[Key]) -> tuple[dict[Key, int], list[int]]:
    """Where the values of some top-level keys are, and the numbers of the tensors in them."""
    if index.peek(0)[0] is not dict:
        raise TypeError("keys= needs a file that holds a dict")
    members = index.members(0)
    positions = {key: members[key] for key in keys}
    seen: dict[int, bool] = defaultdict(bool)
    for position in positions.values():
        index.tree(seen, position)
    return positions, sorted(seen)


def shown(key: Key) -> str:
    """A key as it is written in messages, with control characters escaped."""
    return hex(key) if isinstance(key, int) and key.bit_length() > 64 else repr(key)


class _Numbered:
    """Stands for a tensor in a tree."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


def _walk(node: Any, path: str) -> Iterator[tuple[int, str]]:
    if isinstance(node, _Numbered):
        yield node.number, path or "the tensor"
    elif isinstance(node, dict | list | tuple):
        for key, member in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _walk(member, f"{path}[{shown(key)}]")


def paths(index: Index) -> dict[int, str]:
    """The first path to each tensor."""
    found: dict[int, str] = {}
    for number, path in _walk(index.tree([_Numbered(n) for n in range(len(index.entries))]), ""):
        found.setdefault(number, path)
    return found


def explain(error: FormatError, index: Index, known: dict[int, str] | None = None) -> str:
    """The engine knows a tensor by its number. This puts its path in the message."""
    number = getattr(error, "entry", None)
    if number is None:
        return str(error)
    return str(error).replace("{tensor}", (known or paths(index)).get(number, f"tensor {number}"))
