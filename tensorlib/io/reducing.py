"""Takes the objects in a tree apart, as it is saved, into Records and plain values."""

import copyreg
import enum
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _core
from .._core import FormatError
from . import known_types, quantized
from .known_types import name_of
from .records import NAMED_TUPLE, PARTS, PLAIN, Record, Size

Classes = Iterable[type | str] | None

JAX_KEY, RAGGED = "jax.random.key", "tensorlib.Ragged"

_PLAIN_TYPES = (dict, list, tuple, str, bytes, int, float, complex)
_NEW, _NEW_WITH_KEYWORDS = (vars(copyreg)[name] for name in ("__newobj__", "__newobj_ex__"))


def listed(classes: Classes) -> list[Any]:
    if classes is None:
        return []
    is_list = isinstance(classes, Iterable) and not isinstance(classes, str | type)
    members = list(classes) if is_list else [None]
    if not all(isinstance(c, str) or hasattr(c, "__qualname__") for c in members):
        raise TypeError(f"classes takes a list of classes or dotted names, not {classes!r}")
    return members


def names_of(classes: Classes) -> frozenset[str]:
    return (
        frozenset()
        if classes is None
        else frozenset(c if isinstance(c, str) else name_of(c) for c in listed(classes))
    )


def by_name(classes: Classes) -> dict[str, Any]:
    """For loading, which imports nothing."""
    members = listed(classes)
    if names := [c for c in members if isinstance(c, str)]:
        raise TypeError(f"to load, classes takes the class itself, and not the name {names[0]!r}")
    return {name_of(c): c for c in members}


def is_stateful(obj: Any) -> bool:
    """It asks the class, since a wrapper or a config may claim to have any attribute."""
    return hasattr(type(obj), "state_dict") and hasattr(type(obj), "load_state_dict")


def is_named_tuple(obj: Any) -> bool:
    return isinstance(obj, tuple) and hasattr(type(obj), "_fields")


def is_dataclass(obj: Any) -> bool:
    """Not one that is a dict of its fields, as the outputs of transformers' models are."""
    names = getattr(type(obj), "__dataclass_fields__", None)
    if names and isinstance(obj, dict):
        return any(name not in obj and vars(obj).get(name) is not None for name in names)
    return names is not None


def is_instance(obj: Any, module: str, name: str) -> bool:
    """Of a class of an optional library, which is not imported to find out."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def jax_key_impl(array: Any) -> str | None:
    """The name of its algorithm, if it is a random key of JAX's, or stands for one."""
    jax = sys.modules.get("jax")
    is_jaxs = jax and isinstance(array, jax.Array | jax.ShapeDtypeStruct)
    if not (jax and is_jaxs and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)):
        return None
    names: list[str] = []
    if isinstance(array, jax.Array):
        return str(jax.random.key_impl(array))
    jax.eval_shape(lambda key: names.append(str(jax.random.key_impl(key))), array)
    return names[0]


def is_ragged(obj: Any) -> bool:
    """A Ragged, or PyTorch's nested tensor. It imports neither, so that our own import is quick."""
    is_nested = is_instance(obj, "torch", "Tensor") and obj.is_nested
    return is_nested or is_instance(obj, "tensorlib._ragged.container", "Ragged")


def ragged_record(values: Any, offsets: Any) -> Record:
    return Record(RAGGED, {"values": values, "offsets": offsets})


def is_ragged_record(node: Any) -> bool:
    return isinstance(node, Record) and node.type_name == RAGGED


def _has_scalars(members: Any) -> bool:
    return any(isinstance(m, np.generic) or (type(m) is tuple and _has_scalars(m)) for m in members)


class Reducer:
    """The tree's encoder calls it for each object that is not of a builtin type.

    A ``with`` block around the save names a lazy tensor that turns out to be damaged.
    """

    __slots__ = ("_lazy", "classes", "format")

    def __init__(self, classes: frozenset[str] = frozenset(), format: str = "tl") -> None:
        self.classes, self.format = classes, format
        self._lazy: dict[Any, Any] = {}  # by open file: its rows that are in the tree

    def __call__(self, obj: Any) -> Any:
        reduced = self._reduced(obj)
        if self.format not in ("tl", "pt") and is_ragged_record(reduced):
            raise TypeError(
                "it is ragged, which only .tl and .pt files hold. Save to one, or save its values "
                "and offsets as two tensors, as 'tensorlib convert --flatten' does"
            )
        return reduced

    def _reduced(self, obj: Any) -> Any:
        if type(obj) in (OrderedDict, Counter):
            return obj
        if is_ragged(obj):
            from .._ragged.building import ragged

            rows = ragged(obj)
            return ragged_record(rows.values, rows.offsets)
        if is_instance(obj, "torch", "Tensor"):
            return quantized.from_torch(obj)
        if type(obj) is Size:
            return Record("torch.Size", {"__args__": (tuple(obj),)}) if self.format == "pt" else obj
        if isinstance(obj, Record):
            return self._as_pickled(obj) if self.format == "pt" else obj
        if is_stateful(obj) and name_of(type(obj)) not in self.classes:
            return obj.state_dict()
        if hasattr(type(obj), "_as_stored"):  # a Reader, or a part of one
            return obj._as_stored(self._lazy)
        if isinstance(obj, np.ndarray):
            return obj
        has_dlpack = hasattr(type(obj), "__dlpack__") and not isinstance(obj, np.generic)
        if has_dlpack or is_instance(obj, "jax", "Array"):
            return self._array(obj)
        if self.format not in ("tl", "pt"):
            return obj
        if self.format == "pt" and isinstance(obj, np.generic) and obj.dtype.kind not in "mM":
            return obj  # to become a tensor, since torch.load would refuse it
        if self.format == "pt" and isinstance(obj, set | frozenset) and _has_scalars(obj):
            raise TypeError("it is a set of NumPy scalars, which a PyTorch file gets as tensors")
        if (record := known_types.take_apart(obj)) is not None:
            return record
        record = self.take_apart(obj)
        if record is None:
            return obj
        return self._as_pickled(record, type(obj)) if self.format == "pt" else record

    def take_apart(self, obj: Any) -> Record | None:
        """An instance of a class that is not known. None if it is saved as its base type."""
        name = name_of(type(obj))
        if is_named_tuple(obj):
            record = Record(name, zip(obj._fields, obj, strict=True))
            record._reduction = NAMED_TUPLE
            return record
        if isinstance(obj, enum.Enum):
            record = Record(name, {"__args__": (obj.value,)})
            record._reduction = f"call {PLAIN}" if isinstance(obj, int | str) else "call"
            return record
        if name in self.classes or is_dataclass(obj):
            return self._reduce(obj)
        if isinstance(obj, _PLAIN_TYPES):
            return None
        advice = (
            f"To store it as pickle would, pass classes=[{type(obj).__name__}] to save and load"
        )
        if hasattr(obj, "state_dict"):
            advice = "Save its state_dict()"
        elif isinstance(obj, np.generic | np.dtype):
            advice = "That kind of NumPy value cannot be stored"
        elif type(obj).__module__ in ("builtins", "abc") or isinstance(obj, type):
            advice = "A file holds data, and not code. Save what it would take to make it again"
        raise TypeError(f"it is a {name.removeprefix('builtins.')}. {advice}")

    def _reduce(self, obj: Any) -> Record:
        parts = obj.__reduce_ex__(4)
        if isinstance(parts, str) or any(parts[5:]):
            raise TypeError(f"{name_of(type(obj))} is pickled by reference to code")
        padded: list[Any] = [*parts, None, None, None]
        callee, arguments, state, appended, items = padded[:5]
        maker, keywords = "new" if callee in (_NEW, _NEW_WITH_KEYWORDS) else "call", None
        if callee is _NEW:
            callee, arguments = arguments[0], arguments[1:]
        elif callee is _NEW_WITH_KEYWORDS:
            callee, arguments, keywords = arguments
        if callee is not type(obj) and name_of(callee) not in self.classes:
            raise TypeError(
                f"{name_of(type(obj))} is made by {name_of(callee)}. Add that to classes= too"
            )
        record = Record(name_of(callee), items or ())
        record._reduction = f"{maker} items" if record else maker
        if not PARTS.isdisjoint(record):
            raise TypeError(f"{name_of(type(obj))} has a key that a Record keeps for itself")
        given = {"__args__": arguments, "__kwargs__": keywords, "__items__": list(appended or ())}
        record._set_state(state)
        record.update({key: part for key, part in given.items() if part})
        return record

    def _as_pickled(self, record: Record, kind: type | None = None) -> Any:
        """For a PyTorch file. ``kind`` is the class of an object that was just taken apart."""
        is_named = record.type_name in self.classes
        if not is_named and record._has_plain_value():
            return record._plain_value()
        if kind and not is_named:
            raise TypeError(
                f"it is a {record.type_name}, whose code torch.load would run. "
                f"Pass classes=[{kind.__name__}], or save to .tl"
            )
        if kind and "." in kind.__qualname__:
            raise TypeError(f"torch.load would not find {record.type_name}: it is not top-level")
        if record._reduction == NAMED_TUPLE:
            record = Record(record.type_name, {"__args__": record._plain_value()})
            record._reduction = "new"
        return record

    def _array(self, array: Any) -> Any:
        if not is_instance(array, "jax", "Array"):
            return _core.source(array)
        if impl := jax_key_impl(array):
            data = sys.modules["jax"].random.key_data(array)
            return Record(JAX_KEY, {"impl": impl, "data": data})
        return np.asarray(array)  # which joins its shards, as DLPack cannot

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FormatError) and hasattr(error, "row"):
            for handle, rows in self._lazy.items():
                if error.row in rows:
                    handle.read(error.row, lambda info: info.table.verify([info.number]))
