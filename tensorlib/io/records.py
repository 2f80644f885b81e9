"""Stand-ins for objects in a loaded or saved tree. Stored pickles look these classes up here."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _core

# Keys of a Record that are none of its object's fields.
PARTS = frozenset(("__args__", "__kwargs__", "__items__", "__state__", "__callee__"))

# Reductions of objects that have a plain value: a named tuple, and an Enum that is an int or a str.
NAMED_TUPLE, PLAIN = "tuple", "plain"


class Record(dict[Any, Any]):
    """An object of a class that is not loaded: a dict of its fields, and the class's ``type_name``.

    It compares as a dict does. As a key it goes by identity, as the object did.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]

    # How a pickle made the object and gave it its fields, as docs/format.md spells that.
    _reduction: str | None = None

    def __init__(
        self, type_name: str, fields: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = ()
    ) -> None:
        super().__init__(fields)
        self.type_name = type_name

    def __repr__(self) -> str:
        return f"Record({self.type_name!r}, {super().__repr__()})"

    @property
    def _words(self) -> list[str]:
        return (self._reduction or "").split()

    def _set_state(self, state: Any) -> None:
        """Attributes become fields, unless they could be taken for something else there."""
        is_slots = type(state) is tuple and len(state) == 2 and state[0] is None
        fields = state[1] if is_slots else state
        if type(fields) is dict and fields and not self and PARTS.isdisjoint(fields):
            self.update(fields)
            self._reduction = f"{self._reduction} {'slots' if is_slots else 'attributes'}"
        elif state is not None:
            self["__state__"] = state

    def _has_plain_value(self) -> bool:
        """True if its object was also a tuple, an int or a str, which will do without its class."""
        match self.get("__args__"):
            case (int() | str(),) if PLAIN in self._words:
                return True
        return self._reduction == NAMED_TUPLE

    def _plain_value(self) -> Any:
        return tuple(self.values()) if self._reduction == NAMED_TUPLE else self["__args__"][0]


_core.set_record_type(Record)


class Size(tuple[int, ...]):
    """A tuple that was a torch.Size, and is one again in a PyTorch file."""

    __slots__ = ()


class KeyDict(dict[Any, Any]):
    """A Lua table that is a key in some table, by identity."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class KeyList(list[Any]):
    """The same, for one that is keyed 1 to n."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def state_dict(items: Mapping[Any, Any], metadata: Any) -> OrderedDict[Any, Any]:
    """PyTorch's ``load_state_dict`` finds each module's version in ``_metadata``."""
    result = OrderedDict(items)
    vars(result)["_metadata"] = metadata
    return result


def metadata_of(node: Any) -> Any:
    """A state dict's ``_metadata``, or None."""
    return getattr(node, "_metadata", None) if type(node) is OrderedDict else None
