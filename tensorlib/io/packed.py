"""The contents of a file that is a flat dict of plain tensors, of which it may have very many."""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Tensor
from .contents import Key
from .described import Described
from .stored import Extent, Medium, Stored


class Columns(NamedTuple):
    """Checked facts, in the order of the names. Each tensor is native, in C order and unsummed."""

    names: list[str]
    dtypes: list[np.dtype[Any]]
    shapes: list[list[int]]
    begins: list[int]
    ends: list[int]


class Packed(Described):
    """It works on whole columns, and makes a Stored only of a tensor that is mapped or sliced.

    Tensor number n is at position n + 1.
    """

    def __init__(
        self, format: str, columns: Columns, medium: Medium, metadata: dict[str, str] | None
    ) -> None:
        super().__init__(format, {}, medium, metadata=metadata)
        self._columns, self._medium = columns, medium

    @property
    def root(self) -> Any:
        return self.tree(self._listed(None))

    def __len__(self) -> int:
        return len(self._columns.names)

    def read(self, numbers: list[int] | None) -> list[Tensor]:
        columns: Any = self._columns[1:]
        if numbers is not None:
            columns = [[column[n] for n in numbers] for column in columns]
        dtypes, shapes, begins, ends = columns
        tensors = list(map(_core.empty, shapes, dtypes))
        ranges = zip(begins, ends, tensors, [-1] * len(tensors), strict=True)
        self._medium.entries.read_ranges(sorted(ranges, key=itemgetter(0)))
        return tensors

    def tree(self, leaves: Any, position: int = 0, /) -> Any:
        if position:
            return leaves[position - 1]
        return {name: leaves[number] for number, name in enumerate(self._columns.names)}

    def peek(self, position: int, /) -> tuple[type | None, int, bool]:
        return (None, 0, False) if position else (dict, len(self), len(self) > 0)

    def find_metadata(self, position: int, /) -> int | None:
        return None

    def members(self, position: int, /) -> dict[Key, int]:
        return {name: at for at, name in enumerate(self._columns.names, 1)}

    def _stored(self, number: int) -> Stored:
        _, dtypes, shapes, begins, ends = self._columns
        extent = Extent(self._medium, begins[number], ends[number] - begins[number])
        stored = Stored(extent, 0, dtypes[number], shapes[number])
        stored.number = number
        return stored
