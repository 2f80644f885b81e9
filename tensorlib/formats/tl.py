"""Reading the tree of a .tl object, as docs/format.md specifies it. The parsing is in C."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .._core import FormatError, Index

Key = str | int

_LONGEST_KEY = 200


def select(index: Index, keys: Iterable[Key]) -> tuple[dict[Key, int], list[int]]:
    """Where the values of some top-level keys are, and the numbers of the tensors in them."""
    if index.peek(0)[0] is not dict:
        raise TypeError("keys= needs a file that holds a dict")
    members = index.members(0)
    try:
        positions = {key: members[key] for key in keys}
    except KeyError as error:
        error.add_note("It was asked for with keys=, but is no top-level key of the file.")
        raise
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


def _paths(index: Index, numbers: set[int]) -> dict[int, str]:
    """The first path to each of some tensors."""
    found: dict[int, str] = {}
    keys: list[Key] = []

    def visit(node: Any) -> None:
        if isinstance(node, _Numbered):
            if node.number in numbers and node.number not in found:
                path = "".join(f"[{shown(key)[:_LONGEST_KEY]}]" for key in keys)
                found[node.number] = path or "the tensor"
        elif isinstance(node, dict | list | tuple):
            for key, member in node.items() if isinstance(node, dict) else enumerate(node):
                keys.append(key)
                visit(member)
                keys.pop()

    visit(index.tree([_Numbered(number) for number in range(len(index.entries))]))
    return found


def explain_all(errors: list[FormatError], index: Index) -> list[str]:
    """The engine knows a tensor by its number. This puts its path in each message."""
    numbers = [getattr(error, "entry", -1) for error in errors]
    paths = _paths(index, set(numbers)) if errors else {}
    return [
        str(error).replace("{tensor}", paths.get(number, f"tensor {number}"))
        for error, number in zip(errors, numbers, strict=True)
    ]


def explain(error: FormatError, index: Index) -> str:
    return explain_all([error], index)[0]
