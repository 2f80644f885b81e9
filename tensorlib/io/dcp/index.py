"""What a distributed checkpoint's index says, whoever wrote it: where each value's chunks lie."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..._core import FormatError
from .. import trees
from ..joined import check_cover
from ..shards import within_folder

Shape = tuple[int, ...]

_MAX_DIMS = 64
_LONGEST_FILE_NAME = 1024
_MAX_HOLES = 1 << 16  # DCP does not store an empty dict, which leaves a hole in a list


class Chunk(NamedTuple):
    """A box of a tensor. Or, with no offsets and no shape, all of a value that is no tensor."""

    name: str
    offsets: Shape | None
    shape: Shape | None
    file: str
    span: tuple[int, int] | None = None  # its start and size, in a file of PyTorch's


class Entry(NamedTuple):
    """``dtype`` is None for a value that is no tensor. Empty chunks are left out."""

    dtype: str | None
    shape: Shape
    chunks: list[Chunk]


class Index(NamedTuple):
    entries: dict[str, Entry]  # by their flattened names
    planner_data: Any
    save_id: str | None
    file_sizes: dict[str, int]


def invalid(problem: str) -> FormatError:
    return FormatError(f"it is no valid index of a distributed checkpoint: {problem}")


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def as_shape(value: Any) -> Shape:
    if isinstance(value, list | tuple) and len(value) <= _MAX_DIMS and all(map(is_count, value)):
        return tuple(value)
    raise invalid("a shape or an offset is impossible")


def as_file_name(value: Any) -> str:
    if type(value) is not str or len(value) > _LONGEST_FILE_NAME:
        raise invalid("a shard has an impossible name")
    return within_folder(value)


def check_chunks(index: Index) -> None:
    """They must cover each tensor exactly."""
    for name, entry in index.entries.items():
        _check_cover(name, entry)


def _check_cover(name: str, entry: Entry) -> None:
    boxes = [(chunk.offsets or (), chunk.shape or ()) for chunk in entry.chunks]
    try:
        check_cover(entry.shape, boxes, lambda at: f"shard {trees.brief(entry.chunks[at].file)}")
    except FormatError as error:
        raise FormatError(f"{trees.brief(name)}: {error}") from None


def by_file(chunks: Iterable[Chunk]) -> dict[str, list[Chunk]]:
    files: dict[str, list[Chunk]] = {}
    for chunk in chunks:
        files.setdefault(chunk.file, []).append(chunk)
    return files


def nested(values: dict[str, Any], planner_data: Any) -> dict[Any, Any]:
    """The state as it was before DCP flattened it. A name that has no path stays at the top."""
    paths = planner_data if isinstance(planner_data, dict) else {}
    root: dict[Any, Any] = {}
    branches: list[tuple[dict[Any, Any], Any]] = []  # the parent and the key of each dict made here
    made = {id(root)}
    for name in dict.fromkeys([*(name for name in paths if name in values), *values]):
        *steps, last = _as_path(paths.get(name)) or (name,)
        node = root
        for step in steps:
            if step not in node:
                node[step] = {}
                made.add(id(node[step]))
                branches.append((node, step))
            if id(node := node[step]) not in made:
                raise invalid(f"{trees.brief(name)} lies within another value")
        if last in node:
            raise invalid(f"{trees.brief(name)} has the place of another value")
        node[last] = values[name]

    holes = 0
    for parent, key in reversed(branches):
        node = parent[key]
        if all(type(step) is int for step in node):
            holes += max(node) + 1 - len(node)
            if holes > _MAX_HOLES:
                raise invalid(f"its lists lack over {_MAX_HOLES} items")
            parent[key] = [node.get(position) for position in range(max(node) + 1)]
    return root


def _as_path(value: Any) -> tuple[Any, ...]:
    """Empty if it is none: a custom planner may keep anything."""
    if not isinstance(value, tuple | list):
        return ()
    if len(value) > trees.MAX_NESTING:
        raise trees.too_deep()
    return tuple(value) if all(type(step) is str or is_count(step) for step in value) else ()
