"""Dotted names, such as model.layers.0.weight, by which convert's options pick values."""

from typing import Any

from ..io import trees
from ..io.known_types import KNOWN, NAMESPACES
from ..io.records import NAMED_TUPLE, Record, Size

MODULE_FIELDS = ("_parameters", "_buffers", "_modules")

_LONGEST_PREFIX = 1000  # which every name below it repeats


def is_module(node: Any) -> bool:
    """Whether it is a torch.nn.Module that was saved whole."""
    return isinstance(node, Record) and all(isinstance(node.get(f), dict) for f in MODULE_FIELDS)


def has_members(node: Any) -> bool:
    """A value such as a quantised tensor, a path or a torch.device means nothing in parts."""
    if isinstance(node, Record) and (
        (node.type_name.startswith(("torch.", "tensorlib.")) and node._reduction != NAMED_TUPLE)
        or (KNOWN in node._words and node.type_name not in NAMESPACES)
    ):
        return is_module(node)
    return isinstance(node, dict | list | tuple) and not isinstance(node, Size)


def text_of(key: Any) -> str:
    return key if isinstance(key, str) else trees.shown(key)


def prefix_below(name: str) -> str:
    """What the names of a container's members start with."""
    if len(name) > _LONGEST_PREFIX:
        raise ValueError(
            f"cannot name the members of {trees.brief(name)}: its own name has over "
            f"{_LONGEST_PREFIX} characters, which is the limit"
        )
    return f"{name}."


def module_prefix(module: str) -> str:
    """The same for a key of a state dict's ``_metadata``, where the model itself is ""."""
    return f"{module}." if module else ""
