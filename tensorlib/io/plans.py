"""How other formats are written. A plan has checked its whole tree before the first byte goes."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from .. import _core
from .._core import Tensor
from . import trees
from .output import Output

_CHUNK = 1 << 20

Parts = Iterable[Tensor]  # their elements, one part after another, are those of one tensor


class Plan(Protocol):
    tensors: list[Tensor]  # in the order in which they are written
    least_size: int
    goes_back: bool  # it overwrites what it has written, which a stream cannot take

    def write(self, output: Output, payloads: Iterator[Parts]) -> None:
        """Takes each tensor's elements from ``payloads``, so that they need not be in memory."""


class FlatPlan:
    """A header, and then tensors with nothing between them."""

    goes_back = False

    def __init__(self, head: bytes, tensors: list[Tensor]) -> None:
        self._head, self.tensors = head, tensors
        self.least_size = len(head) + sum(t.nbytes for t in tensors)

    def write(self, output: Output, payloads: Iterator[Parts]) -> None:
        output.write(self._head)
        for parts in payloads:
            for chunk in chunks(parts):
                output.write(chunk)


def chunks(parts: Parts) -> Iterator[Tensor]:
    """Private copies, so that a checksum holds even if another thread writes to the tensor."""
    for part in parts:
        for begin in range(0, part.nbytes, _CHUNK):
            yield _core.pack(part, begin, min(begin + _CHUNK, part.nbytes))


def named_tensors(tree: Any, target: str) -> dict[str, Tensor]:
    """The tree, if it is a flat dict of tensors whose keys are text."""
    rule = f"{target} holds a flat dict of tensors with str keys"
    if not isinstance(tree, dict):
        raise refuse_value([], tree, rule)
    for key, value in tree.items():
        if not isinstance(key, str):
            raise TypeError(f"cannot save {trees.place_text([key])}: its key is an int, and {rule}")
        if not isinstance(value, Tensor):
            raise refuse_value([key], value, rule)
        require_utf8(key, target)
    return tree


def require_utf8(text: str, target: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"cannot save {trees.brief(text)}: {target} takes only UTF-8") from None


def refuse_value(path: list[Any], value: object, rule: str) -> TypeError:
    return TypeError(
        f"cannot save {trees.place_text(path)}: it is a {type(value).__name__}, and {rule}. "
        ".tl and .pt hold any tree"
    )


def refuse_dtype(path: list[Any], t: Tensor, target: str, others: str) -> ValueError:
    return ValueError(
        f"cannot save {trees.place_text(path)}: {target} do not hold {t.dtype}. {others}"
    )
