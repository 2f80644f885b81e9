"""tensorlib info."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from .._core import TensorInfo
from ..io import objects, trees
from ..io.contents import Contents
from ..io.ragged_checks import fault_of
from ..io.records import Record
from ..io.reducing import is_ragged_record
from ..io.trees import Unsupported
from .statistics import Statistics, statistics_of
from .terminal import say

_LONGEST_VALUE = 80
_LONGEST_TEXT = 1000
_LISTED_NUMBERS = 8


def info(path: str, as_json: bool, with_stats: bool) -> None:
    def report(contents: Contents) -> None:
        stats = statistics_of(contents) if with_stats else ()
        nbytes = sum(info.nbytes for info in contents.table)
        format, size, count = contents.format, _file_nbytes(contents), len(contents.table)
        if as_json:
            facts = {"format": format, "file_nbytes": size, "tensors": count, "nbytes": nbytes}
            head = json.dumps(facts | {"metadata": contents.metadata})
            print(f'{head[:-1]}, "root": {"".join(_as_json(contents, stats))}}}')
            return
        say(f"{path}: {format}, {_size(size)}; {count:,} tensors, {_size(nbytes)}")
        for key, value in contents.metadata.items():
            say(f"metadata {key}: {value}")
        for line in _lines(contents, stats):
            say(line)

    objects.apply(report, path, "info", which="every")


def _lines(contents: Contents, stats: Sequence[Statistics] = ()) -> Iterator[str]:
    seen, hidden = set(), 0
    for path, node, is_repeat in trees.walk(contents.tree(), with_metadata=False):
        if hidden:
            hidden -= 1
            continue
        if isinstance(node, TensorInfo):
            text = f"{summary(node)}  {_size(node.nbytes)}"
            text += f"  {node.codec} {_size(node.size)}" if node.codec else ""
            text += "  tied" if contents.number_of(node) in seen else ""
            text += f"  {stats[contents.number_of(node)]}" if stats else ""
            seen.add(contents.number_of(node))
        elif isinstance(node, trees.CONTAINERS):
            text = f"{summary(node)}{'  as above' if is_repeat else ''}"
            if isinstance(node, list | tuple) and not is_repeat and _are_many_numbers(node):
                hidden = len(node)
                text += f"  {_cut(', '.join(map(trees.brief, node[:_LISTED_NUMBERS])))}, ..."
        else:
            text = summary(node)
        for key in path[-1:]:
            label = key[:_LONGEST_TEXT] if isinstance(key, str) and key else trees.brief(key)
            text = f"{label}: {text}"
        yield "  " * len(path) + text


def summary(node: Any) -> str:
    """One value in a few words, without its members."""
    if isinstance(node, TensorInfo):
        return f"{node.dtype} {node.shape}"
    if isinstance(node, Unsupported):
        return f"has {node.reason}, which cannot be loaded"
    if is_ragged_record(node) and not fault_of(node):
        return f"{node.type_name} of {node['offsets'].shape[0] - 1:,} rows"
    if isinstance(node, trees.CONTAINERS):
        return f"{_cut(kind_of(node))} of {len(node):,}"
    return _cut(trees.brief(node))


def kind_of(node: Any) -> str:
    return node.type_name if isinstance(node, Record) else _type_name(node)


def _are_many_numbers(items: Sequence[Any]) -> bool:
    return len(items) > _LISTED_NUMBERS and all(isinstance(item, int | float) for item in items)


def _cut(text: str) -> str:
    return f"{text[:_LONGEST_VALUE]}..." if len(text) > _LONGEST_VALUE else text


def _type_name(node: Any) -> str:
    return next((kind for kind in trees.CONTAINERS if isinstance(node, kind)), type(node)).__name__


def _as_json(contents: Contents, stats: Sequence[Statistics] = ()) -> Iterator[str]:
    """In pieces, because a tree may nest deeper than the json module can."""
    parents: list[Any] = []
    is_first, long_values = True, set()

    def comes_again(value: Any) -> bool:
        if trees.bulk(value) <= _LONGEST_TEXT:
            return False
        is_known = id(value) in long_values
        long_values.add(id(value))
        return is_known

    for path, node, is_repeat in trees.walk(contents.tree(), with_metadata=False):
        yield "]}" * (len(parents) - len(path)) + ("" if is_first else ", ")
        del parents[len(path) :]
        facts = {}
        if parents and isinstance(parents[-1], dict):
            facts["key"] = trees.brief(path[-1]) if comes_again(path[-1]) else _plain(path[-1])
        facts |= _facts(node, contents, is_repeat or comes_again(node))
        if stats and isinstance(node, TensorInfo):
            numbers = stats[contents.number_of(node)]._asdict()
            facts |= {name: _plain(number) for name, number in numbers.items()}
        text = json.dumps(facts)
        is_first = isinstance(node, trees.CONTAINERS) and len(node) > 0 and not is_repeat
        if is_first:
            parents.append(node)
        yield text.removesuffix("]}") if is_first else text
    yield "]}" * len(parents)


def _facts(node: Any, contents: Contents, is_repeat: bool) -> dict[str, Any]:
    if isinstance(node, TensorInfo):
        facts = {"type": "tensor", "number": contents.number_of(node), "dtype": node.dtype.name}
        stored = node.size if node.codec else node.nbytes
        facts |= {"shape": node.shape, "nbytes": node.nbytes, "stored_nbytes": stored}
        return facts | {"compression": node.codec}
    if isinstance(node, Unsupported):
        return {"type": "unsupported", "reason": node.reason}
    kind: dict[str, Any] = {"type": _type_name(node)}
    if isinstance(node, Record):
        kind = {"type": "Record", "type_name": node.type_name}
    if is_repeat or isinstance(node, trees.CONTAINERS):
        return {**kind, "repeated": True} if is_repeat else {**kind, "items": []}
    return kind | ({"nbytes": len(node)} if isinstance(node, bytes) else {"value": _plain(node)})


def _plain(value: Any) -> Any:
    """What JSON cannot hold exactly becomes text."""
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)
    is_exact = value is None or isinstance(value, str | int)
    is_exact |= isinstance(value, float) and math.isfinite(value)
    return value if is_exact else trees.brief(value)


def _file_nbytes(contents: Contents) -> int:
    return contents.length + sum(shard.size for shard in contents.sources[1:])


def _size(nbytes: int) -> str:
    power = min(int(math.log10(max(nbytes, 1))) // 3, 4)
    return f"{nbytes / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{nbytes} B"
