"""tensorlib.dask.load."""

import math
import os
import pickle
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from .._core import FormatError
from ..io.dataset import Sharded, arrays_in, reading_manifest
from ..io.files import Path, Readable, name_of
from ..io.lazy import Handle, LazyTensor
from ..io.reader import Reader
from ..io.remote.urls import StorageOptions, located
from ._trees import put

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
    handle = Handle.open(file)
    contents = handle.contents
    stored = [_from_file(LazyTensor(handle, n), chunks) for n in range(len(contents.table))]
    try:
        tree = contents.build(contents.root, stored)
    except FormatError as error:
        raise FormatError(f"{name_of(file)}: {error}") from None
    if not contents.is_manifest:
        return tree
    with reading_manifest(file):
        tree = tree["tree"]
        for sharded in arrays_in(file, Reader(handle)):
            array = _from_shards(sharded)
            for path in sharded.paths:
                tree = put(tree, path, array if chunks is None else array.rechunk(chunks))
    return tree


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


def _from_shards(array: Sharded) -> Any:
    return da.map_blocks(
        _ShardReader(array),
        name=f"load-{tokenize(name_of(array.folder.manifest), array.folder.name, array.number)}",
        chunks=array.chunks,
        dtype=array.dtype,
        meta=np.empty((0,) * len(array.chunks), array.dtype),
    )


class _ShardReader:
    def __init__(self, array: Sharded) -> None:
        self._array = array

    def __call__(self, block_id: tuple[int, ...] = ()) -> _Array:
        with self._array.shard(block_id) as shard:
            block: _Array = shard.root.read().numpy()
        return block
