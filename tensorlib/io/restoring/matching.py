"""Matches a file's tree with the caller's. That changes nothing.

It gives a function for each value, which makes that part of the result once the tensors are read.
"""

import copy
import dataclasses
import enum
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ..._core import FormatError, TensorInfo
from .. import frameworks, known_types, quantized, trees
from ..known_types import name_of
from ..rebuilding import Rebuilder
from ..records import NAMED_TUPLE, Record, metadata_of, state_dict
from ..reducing import (
    JAX_KEY,
    Reducer,
    is_dataclass,
    is_instance,
    is_named_tuple,
    is_ragged,
    is_ragged_record,
    is_stateful,
    jax_key_impl,
    ragged_record,
)
from . import optimizers
from .targets import Targets, framework_of, is_array

_MODULE_METHODS = {"state_dict", "_save_to_state_dict", "get_extra_state"}
_MODULE_METHODS |= {"load_state_dict", "_load_from_state_dict"}
_MODULE_HOOKS = ("_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks")

_Path = tuple[Any, ...]
_Result = Callable[[], Any]


class _Rule(enum.Enum):
    """How far a container in the file may differ from the caller's."""

    EXACT = enum.auto()
    STATE = enum.auto()  # within an object's state, which may have grown: the file's members count
    FREE = enum.auto()  # the same, and no key is ever an error


class Restorer:
    def __init__(self, targets: Targets, rebuilder: Rebuilder, *, strict: bool) -> None:
        self._targets, self._rebuilder, self._strict = targets, rebuilder, strict
        self._problems: list[str] = []
        self._missing: list[tuple[_Path, Any]] = []
        self._new: list[_Result] = []
        self._object_framework: frameworks.Framework = None
        self._object_path: _Path = ()
        self._has_matched = False

    def restore(self, stored: Any, into: Any) -> Any:
        """``stored`` has a TensorInfo for each tensor."""
        if not (isinstance(into, dict | list | tuple) or _is_target(into) or _has_fields(into)):
            raise TypeError(
                "into= takes a tensor, an object with load_state_dict, or a dict, list or "
                f"dataclass of them. It cannot fill {_kind(into)}"
            )
        self._learn_classes(into)
        result = self._match(stored, into, (), _Rule.EXACT)
        for path, target in self._missing if self._strict else ():
            if not self._targets.twin_of(target):  # as a tied weight is, under its other name
                self._refuse(path, "is not in the file")
        if self._missing and not (self._has_matched or self._problems):
            self._refuse((), "has no key in common with the file")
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

    def _refuse_kind(self, path: _Path, stored: Any, kind: str) -> _Result:
        if isinstance(stored, trees.Unsupported):
            return self._refuse(path, f"has {stored.reason}, which tensorlib does not hold")
        return self._refuse(path, f"is {_kind(stored)} in the file, but {kind} in into=")

    def _match(self, stored: Any, target: Any, path: _Path, rule: _Rule) -> _Result:
        if len(path) > trees.MAX_NESTING // 4:
            raise ValueError("into= is nested too deeply, or contains itself")
        if is_stateful(target):
            return self._match_object(stored, target, path)
        if is_ragged(target):
            return self._match_ragged(stored, target, path, rule)
        if is_array(target):
            return self._match_array(stored, target, path, rule)
        if isinstance(target, np.random.Generator):
            return self._match_generator(stored, target, path)
        if isinstance(target, dict) and (target or not path):
            members = self._match_members(stored, target, path, rule, rule)
            return lambda: _dict_like(stored, target, members())
        if not _holds_targets(target) or isinstance(target, set | frozenset | deque):
            return self._take(stored, target, path)
        if is_named_tuple(target) and type(stored) in (tuple, list):
            items = self._match_items(stored, target, path, rule)
            return lambda: target._make(items())
        if is_named_tuple(target) or not isinstance(target, list | tuple):
            return self._match_fields(stored, target, path, rule)
        if isinstance(stored, Record) and stored._reduction == NAMED_TUPLE:
            stored = stored._plain_value()
        items = self._match_items(stored, target, path, rule)
        return items if isinstance(target, list) else lambda: tuple(items())

    def _match_array(self, stored: Any, target: Any, path: _Path, rule: _Rule) -> _Result:
        if is_instance(target, "torch.nn.parameter", "UninitializedTensorMixin"):
            return self._take(stored, None, path)  # a lazy module's, which has no shape yet
        if rule is not _Rule.EXACT and (0 in target.shape or isinstance(stored, int | float)):
            return self._take(stored, None, path)
        if (own := quantized.from_torch(target)) is not target:
            return self._match_quantized(stored, own, path)
        if isinstance(stored, Record) and stored.type_name == JAX_KEY:
            if (impl := stored.get("impl")) != (own := jax_key_impl(target) or impl):
                return self._refuse(path, f"is a key of {trees.brief(impl)}, and not of {own!r}")
            stored = stored.get("data")
        if not isinstance(stored, TensorInfo):
            return self._refuse_kind(path, stored, "a tensor")
        if rule is _Rule.STATE and not self._strict and stored.shape != tuple(target.shape):
            return self._take(stored, None, path)
        twin = self._targets.twin_of(target) if rule is _Rule.STATE else None
        if twin and twin.path[: len(self._object_path)] == self._object_path:
            return self._take(stored, None, path)  # a new object may start with one tensor for all
        self._has_matched = True
        try:
            return self._targets.add(stored, target, path)
        except (TypeError, ValueError, BufferError) as error:
            if isinstance(error, FormatError):
                raise
            return self._refuse(path, str(error))

    def _match_ragged(self, stored: Any, target: Any, path: _Path, rule: _Rule) -> _Result:
        """The lengths of its rows are to it what a shape is to a tensor."""
        from ..._ragged.container import Ragged  # which most loads can do without
        from .. import ragged_checks

        if not ragged_checks.stands_for_ragged(stored):
            return self._refuse_kind(path, stored, "ragged")
        if fault := ragged_checks.fault_of(stored):
            raise ragged_checks.damage(fault, list(path))
        is_ours, framework = isinstance(target, Ragged), framework_of(target)
        if not is_ours and (
            target.layout != sys.modules["torch"].jagged or not target.is_contiguous()
        ):
            return self._refuse(
                path, "is a nested tensor in into= that is not jagged and contiguous"
            )
        values = target.values if is_ours else target.values().detach()
        offsets = target.offsets if is_ours else target.offsets().cpu()
        if not self._targets.has_offsets(stored["offsets"], offsets):
            if rule is not _Rule.EXACT:
                return self._new_ragged(stored, framework)
            return self._refuse(
                path, "has rows of other lengths in the file. None in into= takes any"
            )
        filled = self._match_array(stored["values"], values, (*path, "values"), _Rule.EXACT)

        def result() -> Any:
            if filled() is values:
                return target
            return frameworks.convert_ragged(Ragged(filled(), offsets), framework)

        return result

    def _new_ragged(self, stored: Record, framework: frameworks.Framework) -> _Result:
        """It is of its placeholder's kind, whatever the rest of the tree is."""
        values, offsets = (self._targets.new_tensor(stored[key]) for key in ("values", "offsets"))
        self._has_matched = True
        self._new.append(
            make := cache(
                lambda: Rebuilder({}, framework).rebuild(ragged_record(values(), offsets()))
            )
        )
        return make

    def _match_quantized(self, stored: Any, own: Record, path: _Path) -> _Result:
        """Its scale is part of it, so it gives way to a new one."""
        if not isinstance(stored, Record) or stored.type_name != own.type_name:
            return self._refuse_kind(path, stored, _kind(own))
        if (stored.get("dtype"), stored.get("shape")) != (own["dtype"], own["shape"]):
            return self._refuse(path, f"is not {own['dtype']} of shape {own['shape']} in the file")
        return self._take(stored, None, path)

    def _match_object(self, stored: Any, obj: Any, path: _Path) -> _Result:
        state, outer = obj.state_dict(), (self._object_framework, self._object_path)
        self._learn_classes(state)
        self._object_framework, self._object_path = framework_of(obj) or outer[0], path
        first = len(self._targets.added)
        restored = self._match_state(stored, obj, state, path)
        own = self._targets.added[first:]
        is_done = isinstance(state, dict) and len(own) == len(state) and _only_copies(obj)
        self._object_framework, self._object_path = outer

        def load() -> Any:
            # It gets its own tensors. If it clears them before it copies, it must get others.
            is_torchs = str(getattr(obj.load_state_dict, "__module__", "")).startswith("torch.")
            before = None if is_torchs else self._targets.checksums(own)
            obj.load_state_dict(restored())
            if before and before != self._targets.checksums(own):
                obj.load_state_dict(self._targets.with_copies(own, restored))
            return obj

        return _constant(obj) if is_done else load

    def _match_state(self, stored: Any, obj: Any, state: Any, path: _Path) -> _Result:
        if not (isinstance(state, dict) and isinstance(stored, dict)):
            return self._match(stored, state, path, _Rule.STATE)
        keys, inner, kept = _Rule.STATE, _Rule.STATE, {}
        if is_instance(obj, "torch.nn", "Module"):
            keys = _Rule.EXACT
            stored = _without_ignored(stored, obj, state)
            state = {k: None if _is_extra_state(k) and k in stored else v for k, v in state.items()}
        elif is_instance(obj, "torch.optim", "Optimizer") and "param_groups" in state:
            keys = inner = _Rule.FREE
            if (stored := optimizers.with_own_keys(stored)) is None:
                return self._refuse(path, "is not an optimizer's state in the file")
            for within, problem in optimizers.problems(stored, obj, strict=self._strict):
                self._refuse((*path, *within), problem)
        else:  # its loader will look for each key that it has now
            found = self._with_own_keys(stored, state)
            kept = {key: value for key, value in state.items() if key not in found}
            self._missing += [((*path, k), None) for k, v in kept.items() if not _holds_targets(v)]
        members = self._match_members(stored, state, path, keys, inner)
        return lambda: _dict_like(stored, state, members() | kept)

    def _match_generator(self, stored: Any, generator: Any, path: _Path) -> _Result:
        saved, own = self._rebuilder.rebuild(stored), generator.bit_generator
        if not isinstance(saved, np.random.Generator) or type(saved.bit_generator) is not type(own):
            return self._refuse(path, f"is not a Generator of {type(own).__name__} in the file")
        self._has_matched = True

        def load() -> Any:
            generator.bit_generator.__setstate__(saved.bit_generator.__getstate__())
            return generator

        return load

    def _match_members(
        self, stored: Any, target: dict[Any, Any], path: _Path, keys: _Rule, inner: _Rule
    ) -> Callable[[], dict[Any, Any]]:
        """``keys`` is the rule for this dict, and ``inner`` for what is in it."""
        if not isinstance(stored, dict) or is_ragged_record(stored):
            return self._refuse_kind(path, stored, "a dict")
        found = self._with_own_keys(stored, target)
        members: dict[Any, _Result] = {}
        for key, node in found.items():
            if key in target:
                rule = inner
                if keys is _Rule.EXACT and inner is _Rule.STATE and _has_elements(target[key]):
                    rule = _Rule.EXACT  # a module's parameter
                members[key] = self._match(node, target[key], (*path, key), rule)
                continue
            counts = keys is _Rule.EXACT or (keys is _Rule.STATE and target and _has_tensors(node))
            if counts and self._strict:
                self._refuse((*path, key), "is in the file, but not in into=")
            elif keys is not _Rule.EXACT:
                members[key] = self._take(node, None, (*path, key))
        for key, value in target.items() if keys is not _Rule.FREE else ():
            if key not in found and (keys is _Rule.EXACT or _holds_targets(value)):
                self._missing.append(((*path, key), value))
            if key not in found and keys is _Rule.EXACT:
                members[key] = _constant(value)
        if (metadata := metadata_of(stored)) is not None:
            members[trees.METADATA] = self._new_value(metadata, (*path, trees.METADATA))
        return lambda: {key: member() for key, member in members.items()}

    def _with_own_keys(self, stored: dict[Any, Any], target: dict[Any, Any]) -> dict[Any, Any]:
        """Objects are made again, and so are the numbers that DCP has made text of."""
        if not trees.has_plain_keys(stored):
            return {self._rebuilder.rebuild(key): node for key, node in stored.items()}
        numbers = {str(key): key for key in target if type(key) is int}
        if numbers.keys().isdisjoint(stored) or any(type(key) is int for key in stored):
            return stored
        return {numbers.get(k, k) if k not in target else k: node for k, node in stored.items()}

    def _match_items(
        self, stored: Any, target: Any, path: _Path, rule: _Rule
    ) -> Callable[[], list[Any]]:
        if not isinstance(stored, list | tuple):
            return self._refuse_kind(path, stored, "a list")
        keys = rule if rule is _Rule.EXACT else _Rule.FREE
        members = self._match_members(
            dict(enumerate(stored)), dict(enumerate(target)), path, keys, rule
        )
        return lambda: list(members().values())

    def _match_fields(self, stored: Any, obj: Any, path: _Path, rule: _Rule) -> _Result:
        """Of a dataclass, a named tuple or a namespace that holds tensors."""
        own = Reducer()(obj)
        if not isinstance(stored, dict) or (
            isinstance(stored, Record) and _last_name(stored) != _last_name(own)
        ):
            return self._refuse_kind(path, stored, _kind(own))
        if is_named_tuple(obj) and "__args__" in stored:
            stored = dict(zip(obj._fields, stored["__args__"], strict=False))  # from a pickle
        # A field that the class has gained since the save keeps its value.
        gained = {
            k for k in _with_defaults(obj) if k not in stored and not _holds_targets(own.get(k))
        }
        fields = {key: value for key, value in own.items() if key not in gained}
        members = self._match_members(stored, fields, path, rule, rule)
        return lambda: self._rebuilder.make(type(obj), own, members())

    def _take(self, stored: Any, placeholder: Any, path: _Path) -> _Result:
        """The file's value takes the place of one that is not filled."""
        self._has_matched = True
        if isinstance(stored, Record) and _last_name(stored) == type(placeholder).__name__:
            self._learn_class(stored.type_name, placeholder)
        if type(placeholder) is bytearray and type(stored) is bytes:  # as a pickle gives it
            stored = bytearray(stored)
        return self._new_value(stored, path)

    def _new_value(self, stored: Any, path: _Path) -> _Result:
        if not isinstance(stored, (*trees.CONTAINERS, *trees.LEAVES)):
            return lambda: stored
        leaves, framework = {}, self._object_framework
        in_ragged = frameworks.only_in_ragged(stored)
        for within, node, _ in trees.walk(stored):
            if isinstance(node, trees.Unsupported):
                self._refuse_kind((*path, *within), node, "")
            elif isinstance(node, TensorInfo) and node in in_ragged:
                leaves[node] = self._targets.new_tensor(node)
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
        for node in {type(node): node for node in _within(tree)}.values():
            self._learn_class(name_of(type(node)), node)
            self._targets.notice(node)

    def _learn_class(self, name: str, obj: Any) -> None:
        """Only of those that are plain data. The file must not get to call any other."""
        if is_dataclass(obj) or is_named_tuple(obj) or isinstance(obj, enum.Enum):
            self._rebuilder.data_classes.setdefault(name, type(obj))


def _within(tree: Any) -> Iterable[Any]:
    """Each value, also in dataclasses and namespaces, but not in an object's state."""
    waiting, seen = [tree], set()
    while waiting:
        node = waiting.pop()
        yield node
        if type(node) is str or id(node) in seen or is_array(node) or is_stateful(node):
            continue
        if isinstance(node, dict):
            waiting += *node, *node.values()
        elif isinstance(node, (*trees.CONTAINERS, deque)):
            waiting += node
        elif is_dataclass(node):
            waiting += (getattr(node, name, None) for name in node.__dataclass_fields__)
        elif name_of(type(node)) in known_types.NAMESPACES:
            waiting += vars(node).values()
        else:
            continue
        seen.add(id(node))


def _has_fields(node: Any) -> bool:
    return is_dataclass(node) or name_of(type(node)) in known_types.NAMESPACES


def _is_target(node: Any) -> bool:
    is_filled = is_array(node) or is_ragged(node)
    return is_filled or is_stateful(node) or isinstance(node, np.random.Generator)


def _holds_targets(tree: Any) -> bool:
    return any(map(_is_target, _within(tree)))


def _has_elements(node: Any) -> bool:
    is_lazy = is_instance(node, "torch.nn.parameter", "UninitializedTensorMixin")
    return is_array(node) and not is_lazy and 0 not in node.shape


def _has_tensors(stored: Any) -> bool:
    return any(isinstance(node, trees.LEAVES) for _, node, _ in trees.walk(stored))


def _only_copies(obj: Any) -> bool:
    """True of a module whose ``load_state_dict`` would only copy each tensor onto itself."""
    if not is_instance(obj, "torch.nn", "Module"):
        return False
    base, modules = sys.modules["torch.nn"].Module, list(obj.modules())
    kinds = set(map(type, modules))
    return all(
        getattr(kind, name) is getattr(base, name) for kind in kinds for name in _MODULE_METHODS
    ) and all(
        _MODULE_METHODS.isdisjoint(vars(module))
        and not any(vars(module).get(name, True) for name in _MODULE_HOOKS)
        for module in modules
    )


def _is_extra_state(key: Any) -> bool:
    """What a module's ``get_extra_state`` gives, which may be anything."""
    return str(key).rpartition(".")[2] == "_extra_state"


def _without_ignored(stored: dict[Any, Any], module: Any, state: dict[Any, Any]) -> dict[Any, Any]:
    """A model of transformers lists the keys of old files that it no longer needs."""
    patterns = getattr(module, "_keys_to_ignore_on_load_unexpected", None)
    if not patterns:
        return stored
    is_ignored = re.compile("|".join(patterns)).search
    kept = {key: node for key, node in stored.items() if key in state or not is_ignored(str(key))}
    return _dict_like(stored, {}, kept | {trees.METADATA: metadata_of(stored)})


def _with_defaults(obj: Any) -> list[str]:
    if is_named_tuple(obj):
        return list(getattr(obj, "_field_defaults", ()))
    fields = dataclasses.fields(obj) if is_dataclass(obj) else ()
    return [f.name for f in fields if not (f.default is f.default_factory is dataclasses.MISSING)]


def _dict_like(stored: Any, target: Any, members: dict[Any, Any]) -> dict[Any, Any]:
    """It has the caller's type, such as a defaultdict, unless that is a plain or a frozen one."""
    if (metadata := members.pop(trees.METADATA, None)) is not None:
        return state_dict(members, metadata)
    if type(target) not in (dict, OrderedDict):
        with suppress(TypeError, NotImplementedError):
            result: dict[Any, Any] = copy.copy(target)
            if result is not target:
                result.clear()
                for key, member in members.items():
                    result[key] = member
                return result
    result = {} if isinstance(stored, Record) else type(stored)()
    trees.set_items(result, members.items())
    return result


def _constant(value: Any) -> _Result:
    return lambda: value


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
