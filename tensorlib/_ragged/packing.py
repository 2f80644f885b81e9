"""pack: fits rows of different lengths into few rows of one length."""

from typing import Any, Literal, NamedTuple

from .. import _core
from .._core import Tensor
from .building import ragged
from .container import Overflow, Ragged, pad_value


class _Fields(NamedTuple):
    values: Tensor
    positions: Tensor
    rows: Tensor


class Packed(_Fields):
    """What ``pack`` gives: a named tuple, whose fields are also its keys.

    ``values`` has shape (n, length, ...). The others have shape (n, length). ``positions`` counts
    from 0 in each row that was packed, and ``rows`` has that row's number, or -1 for padding.
    """

    __module__ = "tensorlib"  # saved files and pickles name it so
    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return self._asdict()[key] if isinstance(key, str) else super().__getitem__(key)


def pack(
    r: Any, length: int, *, value: Any = 0, overflow: Overflow | Literal["split"] = "raise"
) -> Packed:
    """Fit whole rows into few rows of ``length``, and fill what is left with ``value``.

    From the longest on, each goes into the fullest that has room for it. One that is longer than
    ``length`` raises ValueError, unless ``overflow`` says to "split" it, or to cut its end
    ("truncate") or its start ("truncate_left").
    """
    rows: Ragged = ragged(r)
    return Packed(
        *_core.pack_rows(rows.values, rows.offsets, pad_value(value, rows.dtype), length, overflow)
    )
