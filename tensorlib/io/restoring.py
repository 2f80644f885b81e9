"""load(into=): matches a file's tree with the caller's, and then reads each tensor into its place.

Matching changes nothing. It gives a function for each value, which makes that part of the result
once the tensors have been read.
"""

import enum
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from .._core import FormatError, TensorInfo
from . import frameworks, known_types, quantized, trees
from .known_types import name_of
from .rebuilding import Rebuilder
from .records import NAMED_TUPLE, Record, metadata_of, state_dict
from .reducing import JAX_KEY, Reducer, is_dataclass, is_instance, is_named_tuple, is_stateful
from .targets import Targets, framework_of, is_array

_Path = tuple[Any, ...]
_Result = Callable[[], Any]


class _Keys(enum.Enum):
    """Which keys of a dict must be both in the file and in the caller's tree."""

    ALL = enum.auto()
    OF_TENSORS = enum.auto()  # within an object's state, whose other keys are its own business
    NONE = enum.auto()  # within an optimizer's, which fills as it runs


class Restorer:
    def __init__(self, targets: Targets, rebuilder: Rebuilder, *, strict: bool) -> None:
        self._targets, self._rebuilder, self._strict = targets, rebuilder, strict
        self._problems: list[str] = []
        self._missing: list[tuple[_Path, Any]] = []
        self._new: list[_Result] = []
        self._object_framework: frameworks.Framework = None

    def restore(self, stored: Any, into: Any) -> Any:
        """``stored`` has a TensorInfo for each tensor."""
        self._learn_classes(into)
        result = self._match(stored, into, (), _Keys.ALL, _Keys.ALL)
        for path, target in self._missing if self._strict else ():
            if not self._targets.is_filled(target):  # as a tied weight is, under its other name
                self._refuse(path, "is not in the file")
        if self._problems:
            raise ValueError(_listing(self._problems))
        self._rebuilder.framework = self._targets.framework
        self._targets.read_new()
        for value in self._new:  # making these may still fail
            value()
        self._targets.fill()
        return result()

    def _refuse(self, path: _Path, problem: str) -> _Result:
        self._problems.append(f"{trees.place_text(list(path))} {problem}")
        return lambda: None

    def _match(self, stored: Any, target: Any, path: _Path, keys: _Keys, inner: _Keys) -> _Result:
        """``keys`` holds for this value if it is a dict, and ``inner`` for those within."""
        if len(path) > trees.MAX_NESTING // 4:
            raise ValueError("into= is nested too deeply, or contains itself")
        if is_stateful(target):
            return self._match_object(stored, target, path)
        if is_array(target) and not (inner is not _Keys.ALL and 0 in target.shape):
            return self._match_array(stored, target, path)
        if isinstance(target, np.random.Generator):
            return self._match_generator(stored, target, path)
        if isinstance(target, dict) and (target or not path):
            members = self._match_members(stored, target, path, keys, inner)
            return lambda: _dict_like(stored, members())
        if not _holds_targets(target):
            return self._take(stored, target, path)
        if is_named_tuple(target) and type(stored) in (tuple, list):
            items = self._match_items(stored, target, path, inner)
            return lambda: target._make(items())
        if is_named_tuple(target) or not isinstance(target, list | tuple):
            return self._match_fields(stored, target, path, inner)
        if isinstance(stored, Record) and stored._reduction == NAMED_TUPLE:
            stored = stored._plain_value()
        items = self._match_items(stored, target, path, inner)
        return items if isinstance(target, list) else lambda: tuple(items())

    def _match_array(self, stored: Any, target: Any, path: _Path) -> _Result:
        if isinstance(stored, Record) and stored.type_name == JAX_KEY:
            stored = stored.get("data")
        if (own := quantized.from_torch(target)) is not target:
            return self._match_quantized(stored, own, path)
        if isinstance(stored, trees.Unsupported):
            return self._refuse(path, f"has {stored.reason}, which tensorlib does not hold")
        if not isinstance(stored, TensorInfo):
            return self._refuse(path, f"is {_kind(stored)} in the file, but a tensor in into=")
        try:
            return self._targets.add(stored, target)
        except (TypeError, ValueError, BufferError) as error:
            return self._refuse(path, str(error))

    def _match_quantized(self, stored: Any, own: Record, path: _Path) -> _Result:
        """Its scale is part of it, so it gives way to a new one."""
        if not isinstance(stored, Record) or stored.type_name != own.type_name:
            return self._refuse(path, f"is {_kind(stored)} in the file, but {_kind(own)} in into=")
        if (stored.get("dtype"), stored.get("shape")) != (own["dtype"], own["shape"]):
            return self._refuse(path, f"is not {own['dtype']} of shape {own['shape']} in the file")
        return self._take(stored, None, path)

    def _match_object(self, stored: Any, obj: Any, path: _Path) -> _Result:
        state, outer_framework = obj.state_dict(), self._object_framework
        self._learn_classes(state)
        self._object_framework = framework_of(obj) or outer_framework
        keys = inner = _Keys.OF_TENSORS
        if is_instance(obj, "torch.nn", "Module"):
            keys = _Keys.ALL
        elif is_instance(obj, "torch.optim", "Optimizer") and "param_groups" in state:
            keys = inner = _Keys.NONE
            self._check_optimizer(stored, obj, path)
        if isinstance(state, dict):
            if keys is _Keys.OF_TENSORS and isinstance(stored, dict):
                self._missing += [((*path, k), None) for k in _plain_keys(state) if k not in stored]
            members = self._match_members(stored, state, path, keys, inner)
            restored: _Result = lambda: _dict_like(stored, members())  # noqa: E731
        else:
            restored = self._match(stored, state, path, keys, inner)
        self._object_framework = outer_framework

        def load() -> Any:
            obj.load_state_dict(restored())
            return obj

        return load

    def _check_optimizer(self, stored: Any, optimizer: Any, path: _Path) -> None:
        """A new optimizer has no state to compare with, but it has its parameters."""
        groups = [group["params"] for group in optimizer.param_groups]
        try:
            saved = [list(group["params"]) for group in stored["param_groups"]]
            states = [dict(stored["state"].get(number, ())) for group in saved for number in group]
        except (TypeError, LookupError, AttributeError, ValueError):
            self._refuse(path, "is not an optimizer's state in the file")
            return
        if (sizes := list(map(len, saved))) != (own := list(map(len, groups))):
            self._refuse(path, f"has groups of {sizes} parameters in the file, but {own} in into=")
            return
        kind = type(optimizer)
        if not kind.__module__.startswith("torch.optim") or kind.__name__ == "LBFGS":
            return  # their state may have any shape
        pairs = zip(_joined(saved), states, _joined(groups), strict=True)
        for number, state, parameter in pairs:
            for name, info in state.items() if not optimizer.state.get(parameter) else ():
                if isinstance(info, TensorInfo) and not _fits(info.shape, tuple(parameter.shape)):
                    self._refuse(
                        (*path, "state", number, name),
                        f"has shape {info.shape} in the file, "
                        f"but its parameter has {tuple(parameter.shape)}",
                    )

    def _match_generator(self, stored: Any, generator: Any, path: _Path) -> _Result:
        saved, own = self._rebuilder.rebuild(stored), generator.bit_generator
        if not isinstance(saved, np.random.Generator) or type(saved.bit_generator) is not type(own):
            return self._refuse(path, f"is not a Generator of {type(own).__name__} in the file")

        def load() -> Any:
            generator.bit_generator.__setstate__(saved.bit_generator.__getstate__())
            return generator

        return load

    def _match_members(
        self, stored: Any, target: dict[Any, Any], path: _Path, keys: _Keys, inner: _Keys
    ) -> Callable[[], dict[Any, Any]]:
        if not isinstance(stored, dict):
            return self._refuse(path, f"is {_kind(stored)} in the file, but a dict in into=")
        found = stored
        if not trees.has_plain_keys(stored):
            found = {self._rebuilder.rebuild(key): node for key, node in stored.items()}
        members: dict[Any, _Result] = {}
        for key, node in found.items():
            if key in target:
                members[key] = self._match(node, target[key], (*path, key), inner, inner)
            elif keys is _Keys.NONE or (
                keys is _Keys.OF_TENSORS and not (target and _has_tensors(node))
            ):
                members[key] = self._take(node, None, (*path, key))
            elif self._strict:
                self._refuse((*path, key), "is in the file, but not in into=")
        for key, value in target.items() if keys is not _Keys.NONE else ():
            if key not in found and (keys is _Keys.ALL or _holds_targets(value)):
                self._missing.append(((*path, key), value))
            if key not in found and (keys is _Keys.ALL or not self._strict or is_array(value)):
                members[key] = _constant(value)
        if (metadata := metadata_of(stored)) is not None:
            members[trees.METADATA] = self._take(metadata, None, (*path, trees.METADATA))
        return lambda: {key: member() for key, member in members.items()}

    def _match_items(
        self, stored: Any, target: Any, path: _Path, inner: _Keys
    ) -> Callable[[], list[Any]]:
        if not isinstance(stored, list | tuple):
            return self._refuse(path, f"is {_kind(stored)} in the file, but a list in into=")
        members = self._match_members(
            dict(enumerate(stored)), dict(enumerate(target)), path, inner, inner
        )
        return lambda: list(members().values())

    def _match_fields(self, stored: Any, obj: Any, path: _Path, inner: _Keys) -> _Result:
        """Of a dataclass, a named tuple or a namespace that holds tensors."""
        own = Reducer()(obj)
        if isinstance(stored, Record) and _last_name(stored) != _last_name(own):
            return self._refuse(path, f"is {_kind(stored)} in the file, but {_kind(own)} in into=")
        if is_named_tuple(obj) and isinstance(stored, Record) and "__args__" in stored:
            stored = dict(zip(obj._fields, stored["__args__"], strict=False))  # from a pickle
        members = self._match_members(stored, own, path, inner, inner)

        def make() -> Any:
            own.update(members())
            return self._rebuilder.make(type(obj), own)

        return make

    def _take(self, stored: Any, placeholder: Any, path: _Path) -> _Result:
        """The file's value takes the place of one that holds no tensors."""
        if isinstance(stored, Record) and _last_name(stored) == type(placeholder).__name__:
            self._learn_class(stored.type_name, placeholder)
        if not isinstance(stored, (*trees.CONTAINERS, *trees.LEAVES)):
            return lambda: stored
        leaves, framework = {}, self._object_framework
        for within, node, _ in trees.walk(stored):
            if isinstance(node, trees.Unsupported):
                self._match_array(node, None, (*path, *within))
            elif isinstance(node, TensorInfo):
                leaves[node] = self._targets.new(node, framework)

        @cache
        def make() -> Any:
            numbers = {info: number for number, info in enumerate(leaves)}
            copier = trees.Copier(numbers, [leaf() for leaf in leaves.values()], FormatError)
            return self._rebuilder.rebuild(copier.copy(stored))

        self._new.append(make)
        return make

    def _learn_classes(self, tree: Any) -> None:
        for node in _within(tree):
            if is_dataclass(node) or is_named_tuple(node) or isinstance(node, enum.Enum):
                self._learn_class(name_of(type(node)), node)
            self._targets.notice(node)

    def _learn_class(self, name: str, obj: Any) -> None:
        if known_types.take_apart(obj) is not None:  # whose arguments must still be checked
            self._rebuilder.known.add(name)
        elif type(obj).__module__ != "builtins":
            self._rebuilder.classes.setdefault(name, type(obj))


def _within(tree: Any) -> Iterable[Any]:
    """Each value, also in dataclasses and namespaces, but not in an object's state."""
    waiting, seen = [tree], set()
    while waiting:
        node = waiting.pop()
        yield node
        if is_stateful(node) or id(node) in seen:
            continue
        if isinstance(node, dict):
            waiting += *node, *node.values()
        elif isinstance(node, trees.CONTAINERS):
            waiting += node
        elif is_dataclass(node):
            waiting += (getattr(node, name, None) for name in node.__dataclass_fields__)
        elif name_of(type(node)) in known_types.NAMESPACES:
            waiting += vars(node).values()
        else:
            continue
        seen.add(id(node))


def _holds_targets(tree: Any) -> bool:
    return any(
        is_array(node) or is_stateful(node) or isinstance(node, np.random.Generator)
        for node in _within(tree)
    )


def _has_tensors(stored: Any) -> bool:
    return any(isinstance(node, trees.LEAVES) for _, node, _ in trees.walk(stored))


def _plain_keys(state: dict[Any, Any]) -> list[Any]:
    return [key for key, value in state.items() if not _holds_targets(value)]


def _dict_like(stored: Any, members: dict[Any, Any]) -> dict[Any, Any]:
    if trees.METADATA in members:
        metadata = members.pop(trees.METADATA)
        return state_dict(members, metadata)
    result = {} if isinstance(stored, Record) else type(stored)()
    trees.set_items(result, members.items())
    return result


def _constant(value: Any) -> _Result:
    return lambda: value


def _joined(groups: list[list[Any]]) -> list[Any]:
    return [member for group in groups for member in group]


def _fits(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """A step count has no axes, and a factored moment has some of length 1."""
    is_alike = len(shape) == len(whole) and all(
        n in (1, m) for n, m in zip(shape, whole, strict=True)
    )
    return is_alike or shape in ((), (1,))


def _last_name(record: Record) -> str:
    """A script's classes move to another module when it is imported instead of run."""
    return record.type_name.rpartition(".")[2]


def _kind(node: Any) -> str:
    if isinstance(node, trees.LEAVES):
        return "a tensor"
    name = node.type_name[:200] if isinstance(node, Record) else type(node).__name__
    return "None" if node is None else f"{'an' if name[:1].lower() in 'aeio' else 'a'} {name}"


def _listing(problems: list[str]) -> str:
    advice = ""
    if any(problem.endswith(("not in the file", "not in into=")) for problem in problems):
        advice = "\nstrict=False passes over keys that only one side has."
    return "into= does not match the file, and is unchanged:\n  " + "\n  ".join(problems) + advice
