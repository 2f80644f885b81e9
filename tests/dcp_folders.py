"""Writes folders of torch.distributed.checkpoint without PyTorch, and without our own writer.

A state is a dict from flattened names to ``Sharded`` arrays and other values.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import foreign_files as files
import numpy as np

import tensorlib as tl


class Sharded(NamedTuple):
    array: np.ndarray
    boxes: list  # each a rank, offsets and a shape

    def chunks(self):
        for rank, offsets, shape in self.boxes:
            box = tuple(slice(at, at + n) for at, n in zip(offsets, shape, strict=True))
            yield rank, offsets, self.array[(*box, ...)]


def by_rows(array, ranks=2):
    edges = [len(array) * rank // ranks for rank in range(ranks + 1)]
    rest = (0,) * (array.ndim - 1)
    shapes = [(edges[r + 1] - edges[r], *array.shape[1:]) for r in range(ranks)]
    return Sharded(array, [(r, (edges[r], *rest), shapes[r]) for r in range(ranks)])


def instance(name, state=None, **fields):
    return files.Call(f"torch.distributed.checkpoint.{name}", (), state or fields or None)


def size(numbers):
    return files.Call("torch.Size", (tuple(numbers),))


def write_as_pytorch(folder, state, paths=None, edit=lambda fields: None):
    """``edit`` may change the fields of the Metadata."""
    shards, described, stored = defaultdict(bytes), {}, {}

    def store(rank, data, **index):
        file = f"__{rank}_0.distcp"
        place = {"relative_path": file, "offset": len(shards[file]), "length": len(data)}
        stored[instance("metadata.MetadataIndex", index)] = instance("filesystem._Info", place)
        shards[file] += data

    for name, value in state.items():
        if not isinstance(value, Sharded):
            described[name] = instance("metadata.BytesStorageMetadata")
            store(0, files.pt(value), fqn=name)
            continue
        chunks = []
        for rank, offsets, chunk in value.chunks():
            box = {"offsets": size(offsets), "sizes": size(chunk.shape)}
            chunks.append(instance("metadata.ChunkStorageMetadata", box))
            store(rank, files.pt(files.tensor(chunk)), fqn=name, offset=size(offsets))
        dtype = files.Name(f"torch.{value.array.dtype}")
        described[name] = instance(
            "metadata.TensorStorageMetadata",
            properties=instance("metadata.TensorProperties", (dtype, None, False, 0, False)),
            size=size(value.array.shape),
            chunks=chunks,
        )
    fields = {"state_dict_metadata": described, "planner_data": paths, "storage_data": stored}
    edit(fields)
    Path(folder).mkdir(exist_ok=True)
    index, _ = files._pickled(instance("metadata.Metadata", fields), 4, ())
    for file, data in {**shards, ".metadata": index}.items():
        Path(folder, file).write_bytes(data)


def write_as_documented(folder, state, paths=None, edit=lambda tree: None):
    """Our layout, from docs/distributed.md."""
    shards, entries = defaultdict(dict), {}

    def store(rank, key, data):
        shards[f"rank{rank}-{'0' * 16}.tl"][key] = data
        return list(shards).index(f"rank{rank}-{'0' * 16}.tl")

    for name, value in state.items():
        if not isinstance(value, Sharded):
            entries[name] = {"shard": store(0, f"{name}.pt", np.frombuffer(files.pt(value), "u1"))}
            continue
        chunks = [
            (store(rank, f"{name}[{','.join(map(str, offsets))}]", chunk), offsets, chunk.shape)
            for rank, offsets, chunk in value.chunks()
            if chunk.size
        ]
        array = value.array
        entries[name] = {"dtype": array.dtype.name, "shape": array.shape, "chunks": chunks}
    Path(folder).mkdir(exist_ok=True)
    for file, tree in shards.items():
        tl.save(tree, Path(folder, file), metadata={"tensorlib.dcp.shard": file}, durable=False)
    sizes = {file: Path(folder, file).stat().st_size for file in shards}
    tree = {"save_id": "1", "shards": sizes, "entries": entries, "planner_data": paths}
    edit(tree)
    tl.save(tree, Path(folder, ".metadata"), metadata={"tensorlib.dcp": "1"}, durable=False)
