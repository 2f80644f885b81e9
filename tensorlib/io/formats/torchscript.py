"""Names the tensors of a TorchScript archive, which is also what libtorch's torch::save writes.

Its pickle has the modules with all their attributes. Only the source code beside it tells which
of those are parameters and buffers, so that is searched as text.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from .. import quantized, trees
from ..records import Record
from .archives import Archive
from .pt_pickles import TorchUnpickler

_MODULE = re.compile(
    r"^class (\w++)\(Module\):\n  __parameters__ = (.*+)(?:\n  __buffers__ = (.*+))?", re.MULTILINE
)
_QUOTED = re.compile(r'"([^"]*+)"')
_NATIVE_CLASSES = "__torch__.torch.classes."

_Named = list[tuple[str, Any]]
# The names of a module's parameters and buffers. Early releases did not list the buffers.
_Declared = tuple[list[str], list[str] | None]


class ScriptUnpickler(TorchUnpickler):
    def call(self, callee: Any, arguments: Any, *, maker: str = "call") -> Any:
        """libtorch calls an enum with its bare value."""
        arguments = arguments if type(arguments) is tuple else (arguments,)
        return super().call(callee, arguments, maker=maker)


class Names:
    """A module may be used many times, or hold itself. So each name is paid for with ``spend``."""

    def __init__(self, archive: Archive, folder: str, spend: Callable[[int], None]) -> None:
        self._archive, self._folder, self._spend = archive, folder, spend
        self._files: dict[str, dict[str, _Declared]] = {}

    def state_dict(self, module: Any) -> dict[str, Any]:
        """It also has the weights of quantised layers, which PyTorch leaves out."""
        return dict(self._walk([("", module)], self._state_of))

    def all_tensors(self, module: Any, constants: Any) -> dict[str, Any]:
        """Constants have the names that the code gives them."""
        numbered = enumerate(constants) if type(constants) is tuple else ()
        roots = [("", module), *((f"CONSTANTS.c{n}", constant) for n, constant in numbered)]
        return dict(self._walk(roots, _members_of))

    def _walk(self, roots: _Named, members: Callable[[Any], _Named]) -> Iterator[tuple[str, Any]]:
        waiting = roots[::-1]
        while waiting:
            name, node = waiting.pop()
            if _is_tensor(node):
                yield name, node
            elif members is not _members_of and self._is_opaque(node):
                yield from self._walk([(name, node)], _members_of)
            elif isinstance(node, dict | list | tuple):
                self._spend(len(node))
                for key, member in reversed(members(node)):
                    self._spend(1 + (len(name) + len(key)) // 8)
                    waiting.append((".".join(filter(None, (name, key))), member))

    def _is_opaque(self, node: Any) -> bool:
        """True of an object that keeps its weights in a state of its own making."""
        if not isinstance(node, Record):
            return False
        is_native = node.type_name.startswith(_NATIVE_CLASSES)
        return is_native or ("__state__" in node and self._declared(node) is not None)

    def _state_of(self, module: Any) -> _Named:
        if not isinstance(module, Record) or (declared := self._declared(module)) is None:
            return []
        parameters, buffers = declared
        attributes = [(key, value) for key, value in module.items() if type(key) is str]
        if buffers is None:
            buffers = [key for key, _ in attributes]
        self._spend(len(parameters) + len(buffers))
        own = [(name, module.get(name)) for name in (*parameters, *buffers)]
        children = [(k, v) for k, v in attributes if isinstance(v, Record) and not _is_tensor(v)]
        return [(name, value) for name, value in own if _is_tensor(value)] + children

    def _declared(self, record: Record) -> _Declared | None:
        """None if its class is no module."""
        package, _, name = record.type_name.rpartition(".")
        path = f"{self._folder}code/{package.replace('.', '/')}.py"
        if path not in self._files:
            code = self._archive.read(path) if path in self._archive.members else b""
            self._files[path] = {
                found[1]: (
                    _QUOTED.findall(found[2]),
                    _QUOTED.findall(found[3]) if found[3] else None,
                )
                for found in _MODULE.finditer(code.decode(errors="replace"))
            }
        return self._files[path].get(name)


def _is_tensor(node: Any) -> bool:
    return isinstance(node, trees.LEAVES) or quantized.is_quantized(node)


def _members_of(container: Any) -> _Named:
    return [
        ("" if key == "__state__" else key if type(key) is str else trees.brief(key), member)
        for key, member in trees.members(container)
    ]
