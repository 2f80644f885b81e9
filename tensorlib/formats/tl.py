"""The .tl format, as docs/format.md specifies it. Its encoding and parsing are in C."""

from collections.abc import Iterator
from typing import Any

from .. import _core
from .._core import FormatError


def load(index: _core.Index) -> Any:
    try:
        tensors = index.entries.read()
    except FormatError as error:
        raise _located(error, index) from None
    return index.tree(tensors)


def verify(index: _core.Index) -> None:
    try:
        index.entries.verify()
    except FormatError as error:
        raise _located(error, index) from None
    index.tree([None] * len(index.entries))


class _Numbered:
    """Stands for a tensor in a tree."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


def _paths(node: Any, path: str = "") -> Iterator[tuple[int, str]]:
    if isinstance(node, _Numbered):
        yield node.number, path or "the tensor"
    elif isinstance(node, dict | list | tuple):
        for key, member in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _paths(member, f"{path}[{_shown(key)}]")


def _shown(key: str | int) -> str:
    return hex(key) if isinstance(key, int) and key.bit_length() > 64 else repr(key)


def _located(error: FormatError, index: _core.Index) -> FormatError:
    """The engine knows a tensor by its number. This puts in its path in the tree."""
    number = getattr(error, "entry", None)
    if number is None:
        return error
    tree = index.tree([_Numbered(n) for n in range(len(index.entries))])
    path = next((path for n, path in _paths(tree) if n == number), f"tensor {number}")
    return FormatError(str(error).replace("{tensor}", path))
