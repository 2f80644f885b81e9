"""Limits the memory of the strings and objects in a NumPy file, which open() reads at once."""

from ..sources import Cursor, Source
from ..trees import Unsupported

OBJECT_BYTES = 64  # about what a short str or a list takes
_REFERENCE_BYTES = 8

_LONG_TEXT = 8192  # take() never asks fill() for more

_FREE_BYTES = 64 << 20
_BYTES_PER_STORED_BYTE = 1000
_MOST_BYTES = 2 << 30


class PastBudgetError(Exception):
    """The file may be sound, so the rest of it is still read."""


class Budget:
    def __init__(self, source: Source) -> None:
        self._limit = min(_FREE_BYTES + _BYTES_PER_STORED_BYTE * source.size, _MOST_BYTES)
        self._left = self._limit

    def spend(self, nbytes: int) -> None:
        if nbytes > self._left:
            raise PastBudgetError
        self._left -= nbytes

    def spend_references(self, amount: int) -> None:
        self.spend(_REFERENCE_BYTES * amount)

    def refusal(self, kind: str) -> Unsupported:
        return Unsupported(f"{kind} past this file's limit of {self._limit >> 20} MiB in memory")


class BudgetedCursor(Cursor):
    """For an inflated pickle. Each byte may make an object, unless it is in a run of elements."""

    def __init__(self, source: Source, budget: Budget) -> None:
        super().__init__(source)
        self._budget, self._paid = budget, 0  # up to which position

    def take(self, size: int) -> bytes:
        data = super().take(size)
        self._paid += size
        return data

    def fill(self, least: int) -> None:
        self._budget.spend(OBJECT_BYTES * max(self.tell() - self._paid, 0))
        self._paid = max(self._paid, self.tell())
        super().fill(least)
        if least > _LONG_TEXT:  # which is how protocol 2 keeps elements
            self._paid += least
