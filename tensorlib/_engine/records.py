"""What stands in for the objects of PyTorch and Torch7 files."""

from collections.abc import Iterable, Mapping
from typing import Any

_PICKLED_AS = "tensorlib.io.records"


class Record(dict[Any, Any]):
    """An object of a class that is not loaded: a dict of its fields, and the class's ``type_name``.

    It compares as a dict does. As a key it goes by identity, as the object did.
    """

    __module__ = _PICKLED_AS
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(
        self, type_name: str, fields: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = ()
    ) -> None:
        super().__init__(fields)
        self.type_name = type_name

    def __repr__(self) -> str:
        return f"Record({self.type_name!r}, {super().__repr__()})"


class KeyDict(dict[Any, Any]):
    """A Lua table that is a key in some table, by identity."""

    __module__ = _PICKLED_AS
    __hash__ = object.__hash__  # type: ignore[assignment]


class KeyList(list[Any]):
    """The same, for one that is keyed 1 to n."""

    __module__ = _PICKLED_AS
    __hash__ = object.__hash__  # type: ignore[assignment]
