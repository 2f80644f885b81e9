"""Makes objects again from the Records in a loaded tree. Only we or the caller choose the class."""

import copy
import enum
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._core import FormatError
from . import frameworks, known_types, quantized, trees
from .formats.pt_objects import Reduction, reduction_of
from .known_types import KNOWN, name_of
from .records import NAMED_TUPLE, Record, Size, metadata_of
from .reducing import JAX_KEY, RAGGED, is_dataclass

_REFUSALS = (
    ImportError, OSError, AttributeError, LookupError, RuntimeError, TypeError, ValueError,
    ArithmeticError,
)  # fmt: skip


def with_objects(tree: Any, classes: dict[str, Any], framework: frameworks.Framework = None) -> Any:
    return Rebuilder(classes, framework).rebuild(tree) if trees.has_objects(tree) else tree


class Rebuilder:
    """Changes dicts and lists in place. ``classes`` has those that the caller trusts, by name.

    A known type is made if it was saved to .tl as an object, if it is the framework's, or with
    ``all_known``.
    """

    def __init__(
        self,
        classes: dict[str, Any],
        framework: frameworks.Framework = None,
        *,
        all_known: bool = False,
    ) -> None:
        self.classes, self.framework, self._all_known = classes, framework, all_known
        self.data_classes: dict[str, Any] = {}  # these get their fields, and are never called
        self._made: dict[int, tuple[Any, Any]] = {}  # by id: the node, to keep that id; its result
        self._checked: dict[Any, Any] = {}  # the offsets of each Ragged so far

    def rebuild(self, tree: Any) -> Any:
        try:
            return self._value(tree)
        except RecursionError:
            raise FormatError("its objects are nested too deeply to be made again") from None

    def make(self, kind: Any, record: Record, changes: dict[Any, Any]) -> Any:
        """An instance like the one that was taken apart as ``record``, with other members."""
        record = copy.copy(record)
        record.update(changes)
        for member in record.values():
            self._made[id(member)] = member, member
        return self._instance(kind, record)

    def _value(self, node: Any) -> Any:
        if not isinstance(node, trees.CONTAINERS):
            return node
        if id(node) not in self._made:
            self._made[id(node)] = node, node  # which is what a cycle finds
            result = self._object(node) if type(node) is Record else self._container(node)
            self._made[id(node)] = node, result
        return self._made[id(node)][1]

    def _container(self, node: Any) -> Any:
        if isinstance(node, dict):
            keys, values = self._keys(node), list(map(self._value, node.values()))
            node.clear()
            trees.set_items(node, zip(keys, values, strict=True))
            if len(node) < len(values):
                raise FormatError("two keys of a dict are equal once their objects are made")
            if (metadata := metadata_of(node)) is not None:
                node._metadata = self._value(metadata)  # type: ignore[attr-defined]
            return node
        if isinstance(node, list):
            node[:] = map(self._value, node)
            return node
        if isinstance(node, set | frozenset):
            return type(node)(self._keys(node))
        items = tuple(map(self._value, node))
        if type(node) is Size and self._is_wanted("torch.Size"):
            return self._known(Record("torch.Size", {"__args__": (items,)}))
        return type(node)(items)

    def _keys(self, keys: Iterable[Any]) -> list[Any]:
        made = list(map(self._value, keys))
        try:
            trees.check_hashes(made)
        except TypeError as error:
            raise FormatError(f"a key cannot be made again: {error}") from None
        return made

    def _object(self, record: Record) -> Any:
        name = record.type_name
        if name in (RAGGED, "tensorlib.Packed"):
            from . import ragged_rebuilding  # which most loads can do without

            return ragged_rebuilding.rebuild(self._container(record), self.framework, self._checked)
        kind = self.classes.get(name) or self.data_classes.get(name)
        if kind and (name in self.classes or _is_only_data(kind, record)):
            try:
                return self._instance(kind, record)
            except Exception as error:
                error.add_note(f"It came from making a {name} again.")
                raise
        is_wanted = KNOWN in record._words or self._is_wanted(name)
        is_known = is_wanted and not self._shares_items(record) and known_types.is_sound(record)
        self._container(record)
        if is_known:
            return self._known(record)
        if name == JAX_KEY and self.framework == "jax" and record.keys() == {"impl", "data"}:
            return frameworks.jax_key(record["data"], record["impl"])
        if self.framework == "torch" and name in (quantized.PACKED, quantized.QUANTIZED):
            return quantized.to_torch(record)
        return record._plain_value() if record._has_plain_value() else record

    def _is_wanted(self, name: str) -> bool:
        return self._all_known or (self.framework == "torch" and name.startswith("torch."))

    def _shares_items(self, record: Record) -> bool:
        """Many short references to one long list would each make a copy of it."""
        arguments = record.get("__args__")
        parts = [record.get("__items__"), record.get("__state__"), record.get("state")]
        parts += arguments[:1] if type(arguments) is tuple else ()
        return any(isinstance(part, list | dict) and id(part) in self._made for part in parts)

    def _known(self, record: Record) -> Any:
        """It stays a Record if its library or its time zone is missing, or its values are wrong."""
        with suppress(*_REFUSALS):
            return known_types.make(record)
        return record

    def _instance(self, kind: Any, record: Record) -> Any:
        if record._reduction == NAMED_TUPLE:
            return _named_tuple(kind, self._container(record))
        if isinstance(kind, enum.EnumType) and record:  # any state would change its one member
            match record.get("__args__"):
                case (value,):
                    return kind(self._value(value))
            raise FormatError(f"its Record names no member of {name_of(kind)}")
        parts = reduction_of(record)
        if parts is None or parts.callee is not None:
            raise FormatError(f"its Record does not tell how to make a {name_of(kind)} again")
        if parts.maker == "name":
            return kind
        arguments, keywords = self._value(parts.arguments), self._value(parts.keywords or {})
        is_new = parts.maker == "new"
        obj = kind.__new__(kind, *arguments, **keywords) if is_new else kind(*arguments, **keywords)
        self._made[id(record)] = record, obj  # its state may lead back to it
        self._fill(obj, parts)
        return obj

    def _fill(self, obj: Any, parts: Reduction) -> None:
        """As pickle does."""
        for item in self._value(parts.appended or []):
            obj.append(item)
        for key, item in self._value(dict(parts.items or {})).items():
            obj[key] = item
        state = self._value(parts.state)
        if state is not None and hasattr(obj, "__setstate__"):
            obj.__setstate__(state)
        elif state is not None:
            attributes, slots = state if type(state) is tuple else (state, None)
            if attributes:
                vars(obj).update(attributes)
            for name, value in (slots or {}).items():
                object.__setattr__(obj, name, value)
        if is_dataclass(obj):
            _add_new_fields(obj)


def _is_only_data(kind: Any, record: Record) -> bool:
    """True if making it runs no constructor of a dataclass."""
    if issubclass(kind, enum.Enum):
        return bool(record)
    if issubclass(kind, tuple):
        return record._reduction in (NAMED_TUPLE, "new")
    return record._words[:1] == ["new"] and not record.keys() & {"__args__", "__kwargs__"}


def _named_tuple(kind: Any, fields: Record) -> Any:
    """By name, so that a class whose fields have since been reordered still gets the right ones."""
    values = getattr(kind, "_field_defaults", {}) | fields
    if values.keys() != set(getattr(kind, "_fields", ())):
        raise ValueError(f"{name_of(kind)} does not have the fields {list(fields)}, as was saved")
    return kind._make(map(values.get, kind._fields))


def _add_new_fields(obj: Any) -> None:
    """Those that the class has gained since the save get their defaults."""
    import dataclasses  # slow to import, and most loads meet none

    for field in dataclasses.fields(obj):
        if not field.init or hasattr(obj, field.name):
            continue
        if field.default_factory is not dataclasses.MISSING:
            object.__setattr__(obj, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(obj, field.name, field.default)
        else:
            raise ValueError(
                f"{name_of(type(obj))} has the field {field.name!r}, but none was saved"
            )
