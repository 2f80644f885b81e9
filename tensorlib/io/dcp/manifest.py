"""The index that our StorageWriter writes: a .tl file, as docs/distributed.md specifies it."""

from typing import Any

from ..._core import FormatError
from .. import trees
from ..contents import Contents
from .index import Chunk, Entry, Index, as_file_name, as_shape, invalid, is_count

MARK = "tensorlib.dcp"  # the metadata key of an index's version
SHARD_MARK = "tensorlib.dcp.shard"  # and that of a shard's own name
VERSION = "1"


def key_of(chunk: Chunk) -> str:
    """What it is called in its shard."""
    if chunk.offsets is None:
        return f"{chunk.name}.pt"
    return f"{chunk.name}[{','.join(map(str, chunk.offsets))}]"


def as_tree(index: Index) -> dict[str, Any]:
    numbers = {file: number for number, file in enumerate(index.file_sizes)}

    def described(entry: Entry) -> dict[str, Any]:
        if entry.dtype is None:
            return {"shard": numbers[entry.chunks[0].file]}
        chunks = [(numbers[chunk.file], chunk.offsets, chunk.shape) for chunk in entry.chunks]
        return {"dtype": entry.dtype, "shape": entry.shape, "chunks": chunks}

    return {
        "save_id": index.save_id,
        "shards": index.file_sizes,
        "entries": {name: described(entry) for name, entry in index.entries.items()},
        "planner_data": index.planner_data,
    }


def read(contents: Contents) -> Index:
    if (version := contents.metadata[MARK]) != VERSION:
        raise FormatError(f"it has version {trees.brief(version)}. Upgrade tensorlib")
    if len(contents.table):
        raise invalid("it holds tensors")
    match tree := contents.tree():
        case {"save_id": str(save_id), "shards": dict(sizes), "entries": dict(described)}:
            if not all(as_file_name(file) == file and is_count(sizes[file]) for file in sizes):
                raise invalid("a shard has an impossible name or size")
            files = list(sizes)
            entries = {name: _entry(name, item, files) for name, item in described.items()}
            return Index(entries, tree.get("planner_data"), save_id, sizes)
    raise invalid("it lacks save_id, shards or entries")


def _entry(name: Any, described: Any, files: list[str]) -> Entry:
    def file_at(number: Any) -> str:
        if not is_count(number) or number >= len(files):
            raise invalid(f"{trees.brief(name)} is in a shard that is not listed")
        return files[int(number)]

    def as_chunk(listed: Any) -> Chunk:
        match listed:
            case (number, offsets, shape):
                return Chunk(name, as_shape(offsets), as_shape(shape), file_at(number))
        raise invalid("a chunk lacks its shard, offsets or shape")

    match name, described:
        case str(), {"shard": number}:
            return Entry(None, (), [Chunk(name, None, None, file_at(number))])
        case str(), {"dtype": str(dtype), "shape": shape, "chunks": list(chunks)}:
            return Entry(dtype, as_shape(shape), list(map(as_chunk, chunks)))
    raise invalid(f"{trees.brief(name)} is described as neither a tensor nor bytes")
