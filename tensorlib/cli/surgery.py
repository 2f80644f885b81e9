"""convert --drop and --rename. They make a new tree, which must have no cycle."""

import copy
import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from itertools import accumulate
from typing import Any

from ..io import trees
from ..io.records import metadata_of
from .names import has_members, module_prefix, prefix_below, text_of

_ADVICE = "A name is the keys that 'tensorlib info' shows, joined with dots"


class Globs:
    """A glob matches a name, and so all names below that one."""

    def __init__(self, globs: Sequence[str]) -> None:
        self.unused = dict.fromkeys(globs)
        self._patterns = {g: re.compile(f"{translate(g)}|{translate(g + '.*')}") for g in globs}

    def match(self, name: str) -> bool:
        found = [glob for glob, pattern in self._patterns.items() if pattern.match(name)]
        for glob in found:
            self.unused.pop(glob, None)
        return bool(found)


def drop(tree: Any, globs: Globs) -> Any:
    tree = _without(tree, "", globs) if has_members(tree) else tree
    for glob in globs.unused:
        raise ValueError(f"--drop: {glob!r} matches nothing. {_ADVICE}")
    return tree


def _without(container: Any, prefix: str, globs: Globs) -> Any:
    kept, dropped = [], []
    for key, member in trees.members(container):
        name = prefix + text_of(key)
        # Also within what is dropped, where another glob may have its only match.
        rest = _without(member, prefix_below(name), globs) if has_members(member) else member
        if globs.match(name):
            dropped.append(key)
        else:
            kept.append((key, rest))
    result = _like(container, kept)
    if dropped and isinstance(metadata := metadata_of(container), dict):
        gone = _modules_of(dropped) - _modules_of(key for key, _ in kept)
        entries = [item for item in metadata.items() if gone.isdisjoint(_modules_of(item[:1]))]
        result._metadata = _like(metadata, entries)
    return result


def _modules_of(keys: Iterable[Any]) -> set[str]:
    """For a.b.c these are a, a.b and a.b.c."""
    parts = (text_of(key).split(".", trees.MAX_NESTING) for key in keys)
    return {name for each in parts for name in accumulate(each, "{}.{}".format)}


def rename(tree: Any, rules: Sequence[tuple[str, str]]) -> Any:
    renamer = _Renamer(rules)
    tree = renamer.members(tree, "", "") if has_members(tree) else tree
    for old, _ in renamer.unused:
        raise ValueError(f"--rename: no name that is left starts with {old!r}. {_ADVICE}")
    return tree


class _Renamer:
    """All rules go by the old names, so two names can be swapped. The longest prefix wins."""

    def __init__(self, rules: Sequence[tuple[str, str]]) -> None:
        self.unused = dict.fromkeys(rules)
        self._rules = sorted(self.unused, key=lambda rule: -len(rule[0]))
        if len(dict(rules)) < len(self._rules):
            raise ValueError("--rename: one prefix is given two new names")

    def members(self, container: Any, old_prefix: str, new_prefix: str) -> Any:
        renamed: dict[Any, Any] = {}
        for key, member in trees.members(container):
            old = old_prefix + text_of(key)
            if has_members(member):
                new = self._container_name(old, new_prefix + text_of(key))
            else:
                new = self._new_name(old)
            new_key = _new_key(container, key, old, new, new_prefix)
            if new_key in renamed:
                raise ValueError(f"--rename: two values would be named {trees.brief(new)}")
            if has_members(member):
                renamed[new_key] = self.members(member, prefix_below(old), prefix_below(new))
            else:
                renamed[new_key] = member
        result = _like(container, renamed.items())
        if isinstance(metadata := metadata_of(container), dict):
            result._metadata = _like(metadata, self._entries(metadata, old_prefix, new_prefix))
        return result

    def _container_name(self, old: str, unchanged: str) -> str:
        """It keeps its key if the change can be made to those of its members."""
        below = self._new_name(f"{old}.")
        return (
            below[:-1]
            if below.endswith(".") and not below.startswith(f"{unchanged}.")
            else unchanged
        )

    def _entries(
        self, metadata: dict[Any, Any], old_prefix: str, new_prefix: str
    ) -> Iterable[tuple[Any, Any]]:
        """A module that moves takes the place of any that had its new name, such as its wrapper."""
        entries: dict[Any, Any] = {}
        for module, entry in metadata.items():
            below = self._new_name(old_prefix + module_prefix(text_of(module)), counts=False)
            if below == new_prefix + module_prefix(text_of(module)):
                entries.setdefault(module, entry)
            elif below.startswith(new_prefix) and below[-1:] in ("", "."):
                entries[below[len(new_prefix) : -1]] = entry
        return entries.items()

    def _new_name(self, name: str, *, counts: bool = True) -> str:
        for old, new in self._rules:
            rest = name[len(old) :]
            splits_number = old[-1:].isdigit() and rest[:1].isdigit()  # layer1 is not layer10
            if name.startswith(old) and not splits_number:
                if counts:
                    self.unused.pop((old, new), None)
                return new + rest
        return name


def _new_key(container: Any, key: Any, old: str, new: str, new_prefix: str) -> Any:
    if new == new_prefix + text_of(key):
        return key
    if not (isinstance(container, dict) and new.startswith(new_prefix)):
        raise ValueError(
            f"--rename: {trees.brief(old)} cannot become {trees.brief(new)} without leaving its "
            "place in the tree. Add --flatten, or take its container with --key"
        )
    text = new[len(new_prefix) :]
    return int(text) if type(key) is int and text.isdecimal() else text


def _like(container: Any, members: Iterable[tuple[Any, Any]]) -> Any:
    """A container of the same type and attributes."""
    if not isinstance(container, dict):
        return type(container)(member for _, member in members)
    result = copy.copy(container)
    result.clear()
    trees.set_items(result, members)
    return result
