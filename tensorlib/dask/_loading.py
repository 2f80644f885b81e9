"""tensorlib.dask.load."""

import math
import os
import pickle
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from .. import _core
from .._core import FormatError
from ..io.files import Path, Readable, as_path, name_of
from ..io.handle import Handle
from ..io.lazy import LazyTensor
from ..io.reader import Reader
from ..io.reader import open as open_file
from ..io.urls import StorageOptions, located
from ._dataset import MARK, SHARD_MARK, Folder

_Array = np.ndarray[Any, Any]
_LONGEST_WHOLE_ROW = 16 << 20


def load(
    file: Path | Readable, *, chunks: Any = None, storage_options: StorageOptions = None
) -> Any:
    """What a file or a dataset from ``save`` holds, with a Dask array for each tensor.

    No tensor is read until it is computed. ``chunks`` is as Dask takes it. By default a dataset has
    the chunks that were saved, and a file's tensors are cut into whole rows.
    """
    file = located(file, storage_options)
    handle = Handle(file)
    contents = handle.contents
    stored = [_from_file(LazyTensor(handle, number), chunks) for number in range(len(contents))]
    if contents.format != "tl" or MARK not in contents.metadata:
        return contents.tree(stored)
    try:
        path = as_path(file)
        folder = Folder.named_in(file if path is None else os.path.realpath(path), Reader(handle))
        return _assemble(contents.tree(stored), folder, chunks)
    except (LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"{name_of(file)}: it is not a valid manifest: {error!r}") from None
    except FormatError as error:
        raise FormatError(f"{name_of(file)}: {error}") from None


class _Stored:
    """A LazyTensor that opens its file again only where it is read, so not on the scheduler."""

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor: LazyTensor | bytes = tensor
        self.shape, self.dtype, self.ndim = tensor.shape, tensor.dtype, tensor.ndim

    def __getstate__(self) -> dict[str, Any]:
        tensor = self._tensor
        return vars(self) | {
            "_tensor": tensor if isinstance(tensor, bytes) else pickle.dumps(tensor)
        }

    def __getitem__(self, index: Any) -> _Array:
        tensor = self._tensor
        self._tensor = tensor = pickle.loads(tensor) if isinstance(tensor, bytes) else tensor
        return tensor[index].numpy()


def _from_file(tensor: LazyTensor, chunks: Any) -> Any:
    if chunks is None and tensor.size and tensor.ndim:
        has_short_rows = math.prod(tensor.shape[1:]) * tensor.dtype.itemsize <= _LONGEST_WHOLE_ROW
        chunks = ("auto", *[-1] * (tensor.ndim - 1)) if has_short_rows else "auto"
    return da.from_array(
        _Stored(tensor),
        -1 if chunks is None or not tensor.ndim else chunks,
        name=f"tensorlib-{os.urandom(16).hex()}",
        fancy=False,
        meta=np.empty((0,) * tensor.ndim, tensor.dtype),
        inline_array=True,
    )


def _assemble(manifest: Any, folder: Folder, chunks: Any) -> Any:
    tree = manifest["tree"]
    for number, record in enumerate(manifest["arrays"]):
        dtype, extents = _core.dtype(record["dtype"]), tuple(map(tuple, record["chunks"]))
        array = da.map_blocks(
            _ShardReader(folder, number, dtype, extents),
            name=f"load-{tokenize(name_of(folder.manifest), folder.name, number)}",
            chunks=extents,
            dtype=dtype,
            meta=np.empty((0,) * len(extents), dtype),
        )
        for path in record["paths"]:
            tree = _with(tree, path, array if chunks is None else array.rechunk(chunks))
    return tree


def _with(node: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return value
    members = list(node) if isinstance(node, tuple) else node
    members[path[0]] = _with(node[path[0]], path[1:], value)
    return tuple(members) if isinstance(node, tuple) else members


class _ShardReader:
    def __init__(
        self, folder: Folder, number: int, dtype: np.dtype[Any], chunks: tuple[tuple[int, ...], ...]
    ) -> None:
        self.folder, self.number, self.dtype, self.chunks = folder, number, dtype, chunks

    def __call__(self, block_id: tuple[int, ...] = ()) -> _Array:
        name, place = self.folder.shard(self.number, block_id)
        shape = tuple(extents[i] for extents, i in zip(self.chunks, block_id, strict=True))
        where = f"{name_of(self.folder.manifest)}: the shard {name}"
        try:
            shard = open_file(place)
        except FileNotFoundError:
            raise FormatError(f"{where} is missing. Has the dataset been saved again?") from None
        with shard:
            if (found := shard.metadata.get(SHARD_MARK)) != name:
                raise FormatError(f"{where} has been swapped for {found or 'another file'}")
            root = shard.root
            if not isinstance(root, LazyTensor) or (root.shape, root.dtype) != (shape, self.dtype):
                raise FormatError(f"{where} does not hold {self.dtype} of shape {shape}")
            block: _Array = root.read().numpy()
        return block
