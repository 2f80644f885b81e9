"""What a format is, and the checks that their writers share."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

from ... import _core
from ..._core import Tensor, TensorInfo
from .. import quantized, trees
from ..contents import Contents
from ..files import Readable
from ..pieces import Leaf
from ..records import Record
from ..reducing import Reducer, is_ragged_record
from ..sinks import Sink
from ..sources import Source

Compression = str | tuple[str, int] | None

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


class Options(NamedTuple):
    compression: Compression = None
    metadata: dict[str, str] | None = None
    classes: frozenset[str] = frozenset()
    reducer: Callable[[Any], Any] = lambda obj: obj


class Format(NamedTuple):
    """Each module in this package that is listed in ``NAMES`` has one, as ``FORMAT``."""

    name: str
    signature: bytes  # a pattern for a file's first bytes
    read: Callable[[Source], Contents]
    # It gets plain values, Records and tensors, and checks them all before its first write.
    write: Callable[[Any, Sink, Options], None] | None = None
    # Asked with the first bytes and the file's name, if no format's signature matches.
    resembles: Callable[[bytes, str], object] | None = None
    # Takes a stream and what has been read of it. Gives all that it has then read, and the length
    # of the object. By default that is all of the stream.
    measure: Callable[[Readable, bytes], tuple[bytes, int]] = lambda _, head: (head, sys.maxsize)
    holds_trees: bool = False
    holds_metadata: bool = False
    compression: str | None = None

    def save(self, obj: Any, sink: Sink, options: Options, reducer: Reducer | None = None) -> None:
        assert self.write
        reducer = reducer or Reducer(options.classes, self.name)
        if self.name == "tl":  # which takes objects apart as it encodes them
            options = options._replace(reducer=reducer)
        else:
            self._check(options)
            obj = _core.normalize(obj, reducer)
        self.write(obj, sink, options)

    def _check(self, options: Options) -> None:
        _core.Builder(options.metadata, False)  # which checks its type
        if options.metadata and not self.holds_metadata:
            raise ValueError(
                f"save: .{self.name} files hold no metadata. .tl and .safetensors files do"
            )
        if options.compression not in (None, self.compression):
            choices = f"None or {self.compression!r}" if self.compression else "None"
            raise ValueError(
                f"save: compression for .{self.name} is {choices}, not {options.compression!r}. "
                "For zstd, write a .tl file"
            )


def text_or_bytes(data: bytes) -> str | bytes:
    """Lua and Python 2 do not say which of the two a string is."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def is_tensor(value: Any) -> bool:
    return type(value) is Tensor or type(value) is TensorInfo


def _is_one_value(value: Any) -> TypeGuard[Record]:
    """True of a Record that means nothing in parts."""
    return quantized.is_packed(value) or quantized.is_quantized(value) or is_ragged_record(value)


def named_tensors(tree: Any, target: str, *, holds_packed: bool = False) -> dict[str, Any]:
    """The tree, if it is a flat dict of tensors whose keys are text."""
    rule = f"{target} holds a flat dict of tensors with str keys"
    if not isinstance(tree, dict) or _is_one_value(tree):
        raise refuse_value([], tree, rule)
    for key, value in tree.items():
        if not isinstance(key, str):
            kind = "an int" if type(key) is int else "no str"
            raise TypeError(f"cannot save {trees.place_text([key])}: its key is {kind}, and {rule}")
        if not is_tensor(value):
            if not (holds_packed and quantized.is_packed(value)):
                raise refuse_value([key], value, rule)
            if fault := quantized.fault_of(value):
                raise ValueError(f"cannot save {trees.place_text([key])}: {fault}")
        require_utf8(key, target)
    return tree


def require_utf8(text: str, target: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"cannot save {trees.brief(text)}: {target} takes only UTF-8") from None


def refuse_value(path: list[Any], value: object, rule: str) -> TypeError:
    kind = "Tensor" if is_tensor(value) else type(value).__name__
    if _is_one_value(value):
        kind = value.type_name
    return TypeError(
        f"cannot save {trees.place_text(path)}: it is a {kind}, and {rule}. "
        ".tl and .pt hold any tree"
    )


def refuse_dtype(path: list[Any], t: Leaf, target: str, others: str) -> ValueError:
    return ValueError(
        f"cannot save {trees.place_text(path)}: {target} do not hold {t.dtype}. {others}"
    )
