"""Makes one tree of those of many files, and refuses files that disagree."""

import copy
from collections.abc import Callable
from itertools import starmap
from typing import Any

from .._core import FormatError, TensorInfo
from . import quantized, trees
from .concatenated import concatenated
from .contents import Contents, named
from .joined_offsets import joined_offsets
from .ragged_checks import damage, fault_of
from .records import PARTS, Record
from .reducing import is_ragged_record, ragged_record
from .sources import Parsed
from .trees import Unsupported

_MOST_REPEATED = 1 << 17  # values that the first file's tree holds in several places
_ONLY_TENSORS = "Tensors with rows are joined, and all else must be the same in every file"

_Path = tuple[Any, ...]


class _Column:
    """The tensors that the files have at one path."""

    def __init__(self) -> None:
        self.infos: list[TensorInfo] = []


class _Constant:
    """A tensor that cannot be joined, and so must be the same in all files."""

    data: bytes | None = None

    def __init__(self, info: TensorInfo) -> None:
        self.dtype, self.shape = info.dtype, info.shape


class Merger:
    """The first file gives the structure, with which each file is then compared."""

    def __init__(self, name: str, first: Contents) -> None:
        self._first_name = name
        self._seen: set[int] = set()
        self._repeated = 0
        self._joined: dict[tuple[TensorInfo, ...], TensorInfo] = {}
        self._template = self._template_of(first.tree(), can_join=True)

    def add(self, contents: Contents) -> None:
        """Takes each file in order, starting with the first. An error does not name the file."""
        self._add(self._template, contents.tree(), (), contents)

    def tree(self) -> Any:
        return self._finished(self._template, ())

    def _template_of(self, node: Any, can_join: bool) -> Any:
        if type(node) is TensorInfo:
            return _Column() if can_join and node.shape else _Constant(node)
        if not isinstance(node, dict | list | tuple):
            return node
        self._repeated += len(node) * (id(node) in self._seen)
        self._seen.add(id(node))
        if self._repeated > _MOST_REPEATED:
            raise FormatError(f"its tree repeats over {_MOST_REPEATED} values, which is the limit")
        can_join = can_join and not _is_opaque(node)
        return _with_members(node, lambda _, member: self._template_of(member, can_join))

    def _add(self, template: Any, node: Any, path: _Path, contents: Contents) -> None:
        if (kind := _kind(node)) != _kind(template):
            raise self._differs(path, f"is {kind}", f"it is {_kind(template)}")
        if is_ragged_record(node) and (fault := fault_of(node)):
            raise damage(fault, list(path))
        if type(template) is _Column:
            self._add_tensor(template.infos, node, path)
        elif type(template) is _Constant:
            self._compare_tensor(template, node, path, contents)
        elif isinstance(template, dict):
            expected, found = _by_key(template), _by_key(node)
            if expected.keys() != found.keys():
                raise self._keys_differ(expected, found, path)
            for key, member in expected.items():
                self._add(member, found[key], (*path, key), contents)
        elif isinstance(template, list | tuple):
            if len(node) != len(template):
                raise self._differs(path, f"has {len(node)} items", f"it has {len(template)}")
            for at, member in enumerate(template):
                self._add(member, node[at], (*path, at), contents)
        elif type(node) is not Unsupported and not _is_equal(node, template):
            theirs = f"it is {trees.brief(template)}. {_ONLY_TENSORS}"
            raise self._differs(path, f"is {trees.brief(node)}", theirs)

    def _add_tensor(self, infos: list[TensorInfo], info: TensorInfo, path: _Path) -> None:
        first = infos[0] if infos else info
        if info.dtype != first.dtype:
            raise self._differs(path, f"has dtype {info.dtype}", f"it has {first.dtype}")
        if not info.shape or info.shape[1:] != first.shape[1:]:
            expected = f"it has {first.shape}. They may differ only along axis 0"
            raise self._differs(path, f"has shape {info.shape}", expected)
        infos.append(info)

    def _compare_tensor(
        self, constant: _Constant, info: TensorInfo, path: _Path, contents: Contents
    ) -> None:
        if (info.dtype, info.shape) != (constant.dtype, constant.shape):
            found = f"has dtype {info.dtype} and shape {info.shape}"
            raise self._differs(path, found, f"it has {constant.dtype} and {constant.shape}")
        try:
            data = contents.table.read([contents.number_of(info)])[0].tobytes()
        except FormatError as error:
            raise contents.explain(error) from None
        if constant.data not in (None, data):
            raise self._differs(path, "has one value", f"it has another. {_ONLY_TENSORS}")
        constant.data = data

    def _keys_differ(
        self, expected: dict[Any, Any], found: dict[Any, Any], path: _Path
    ) -> FormatError:
        if missing := [key for key in expected if key not in found]:
            return self._differs((*path, missing[0]), "is missing", "it is there")
        extra = next(key for key in found if key not in expected)
        return self._differs((*path, extra), "is there", "it is missing")

    def _differs(self, path: _Path, found: str, expected: str) -> FormatError:
        place = trees.place_text(list(path))
        return FormatError(f"{place} {found}, but in {self._first_name} {expected}")

    def _finished(self, template: Any, path: _Path) -> Any:
        if type(template) is _Constant:
            return TensorInfo(Parsed(template.data or b""), 0, template.dtype, template.shape)
        if type(template) is _Column:
            infos = tuple(template.infos)
            if infos not in self._joined:  # or else it is tied to another, in every file
                self._joined[infos] = concatenated(infos)
            return self._joined[infos]
        if is_ragged_record(template) and type(template["values"]) is _Column:
            values = self._finished(template["values"], path)
            try:
                offsets = joined_offsets(template["offsets"].infos, template["values"].infos)
            except FormatError as error:
                raise named(error, trees.path_text([*path, "offsets"])) from None
            return ragged_record(values, offsets)
        if isinstance(template, dict | list | tuple):
            return _with_members(template, lambda key, node: self._finished(node, (*path, key)))
        return template


def _is_opaque(node: Any) -> bool:
    """True of an object whose tensors mean nothing row by row."""
    if not isinstance(node, Record):
        return False
    return quantized.is_quantized(node) or quantized.is_packed(node) or not PARTS.isdisjoint(node)


def _kind(node: Any) -> str:
    if type(node) in (TensorInfo, _Column, _Constant):
        return "a tensor"
    if isinstance(node, Record):
        return f"a record {node.type_name!r}"
    if isinstance(node, dict | list | tuple):
        return "a dict" if isinstance(node, dict) else "a list"
    return f"a tensor that has {node.reason}" if type(node) is Unsupported else "a plain value"


def _is_equal(a: Any, b: Any) -> bool:
    return bool(a == b or (a != a and b != b))  # NaN


def _by_key(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """A Record is equal as a key only to itself, so its text stands for it."""
    if trees.has_plain_keys(mapping):
        return mapping
    return {(k if type(k) in (str, int) else (repr(k),)): v for k, v in mapping.items()}


def _with_members(container: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A copy, with what ``change`` makes of each key and its member."""
    members = starmap(change, trees.members(container))
    if not isinstance(container, dict):
        return type(container)(members)
    result = copy.copy(container)
    trees.set_items(result, zip(container, members, strict=True))
    return result
