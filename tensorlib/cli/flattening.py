"""convert --flatten: one dict with dotted names."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..io import trees
from ..io.records import Record, metadata_of, state_dict
from ..io.reducing import is_ragged_record
from .names import has_members, is_module, module_prefix, prefix_below, text_of

# No format that is written can share a container, so each use becomes a copy.
FREE_REPETITION = 1 << 20
MAX_REPETITION = 16

# These keep their weights outside their parameters and buffers.
_QUANTISED_MODULES = r"torch\.(?:ao\.)?nn\.(?:\w+\.)?quantized\."


def flatten(
    tree: Any, *, keeps_ragged: bool = True
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The dict; and what it could not keep, each with its name."""
    budget = FREE_REPETITION + MAX_REPETITION * sum(1 for _ in trees.walk(tree))
    flattener = _Flattener(budget, keeps_ragged)
    if not flattener.takes_apart(tree):
        raise ValueError("--flatten: the object has no members. --name gives it a name")
    flattener.add_members(tree, "")
    flat, metadata = flattener.flat, flattener.metadata
    return state_dict(flat, metadata) if metadata else flat, flattener.losses


class _Flattener:
    def __init__(self, budget: int, keeps_ragged: bool) -> None:
        self.flat: dict[str, Any] = {}
        self.metadata: dict[str, Any] = {}
        self.losses: list[tuple[str, str]] = []
        self._budget, self._keeps_ragged = budget, keeps_ragged
        self._open: set[int] = set()

    def takes_apart(self, node: Any) -> bool:
        return has_members(node) or (is_ragged_record(node) and not self._keeps_ragged)

    def add_members(self, container: Any, prefix: str) -> None:
        if id(container) in self._open:
            raise ValueError(f"cannot flatten {_shown(prefix)}: it contains itself")
        self._open.add(id(container))
        for key, member in self._members(container, prefix):
            name = prefix + text_of(key)
            self._spend(name)
            if self.takes_apart(member):
                self.add_members(member, prefix_below(name))
            elif name in self.flat:
                raise ValueError(f"--flatten: two values would be named {trees.brief(name)}")
            else:
                self.flat[name] = member
        self._open.remove(id(container))

    def _members(self, container: Any, prefix: str) -> Iterable[tuple[Any, Any]]:
        if is_module(container):
            if container.get("_state_dict_hooks"):
                self._lose(prefix, f"what the state_dict hooks of {_shown(prefix)} would change")
            return _state_of(container, prefix)
        if isinstance(container, Record):
            self._lose(prefix, f"the class {trees.brief(container.type_name)}")
        elif prefix and not container:
            self._lose(prefix, f"{_shown(prefix)}, which is empty")
        if isinstance(container, dict) and any(isinstance(key, dict | list) for key in container):
            raise ValueError(f"cannot flatten {_shown(prefix)}: it has an object for a key")
        if (metadata := metadata_of(container)) is not None:
            self._add_metadata(metadata, prefix)
        return trees.members(container)

    def _add_metadata(self, metadata: Any, prefix: str) -> None:
        if not isinstance(metadata, dict) or not all(isinstance(key, str) for key in metadata):
            self._lose(prefix, f"the _metadata of {_shown(prefix)}")
            return
        for module, entry in metadata.items():
            name = (prefix + module_prefix(module))[:-1]
            self._spend(name)
            self.metadata[name] = entry

    def _lose(self, prefix: str, loss: str) -> None:
        self.losses.append((prefix[:-1], loss))

    def _spend(self, name: str) -> None:
        self._budget -= 1 + len(name) // 256
        if self._budget < 0:
            raise ValueError(
                f"cannot flatten it: its shared values, written out, make it over {MAX_REPETITION} "
                "times as large"
            )


def _state_of(module: Record, prefix: str) -> Iterator[tuple[Any, Any]]:
    """What ``Module.state_dict`` takes from it, in that order."""
    if re.match(_QUANTISED_MODULES, module.type_name):
        raise _needs_code(module, prefix)
    # It is a set, or the Record of one.
    listed = trees.walk(module.get("_non_persistent_buffers_set"))
    left_out = {name for _, name, _ in listed if isinstance(name, str)}
    buffers = ((name, t) for name, t in module["_buffers"].items() if name not in left_out)
    yield from ((n, t) for n, t in (*module["_parameters"].items(), *buffers) if t is not None)
    for name, child in module["_modules"].items():
        if is_module(child):
            yield name, child
        elif child is not None:
            raise _needs_code(child, f"{prefix}{text_of(name)}.")


def _needs_code(module: Any, prefix: str) -> ValueError:
    kind = trees.brief(getattr(module, "type_name", type(module).__name__))
    return ValueError(
        f"cannot flatten {_shown(prefix)}: only the code of {kind} can make its state dict. "
        "Save model.state_dict() in PyTorch"
    )


def _shown(prefix: str) -> str:
    return trees.brief(prefix[:-1]) if prefix else "the object"
