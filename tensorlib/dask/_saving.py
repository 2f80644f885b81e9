"""tensorlib.dask.save."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import numpy as np

from .. import _core
from .._core import FormatError
from .._engine.compression import Codec
from .._engine.contents import DATASET_MARK
from .._streams import sinks
from .._streams.files import Path, as_path, name_of
from .._streams.urls import StorageOptions, Url, located
from ..formats.table import TL, Compression, for_writing
from ..io import saving
from ..io.dataset import SHARD_MARK, VERSION, Folder, Place
from ..io.reader import open as open_file

_MAX_NESTING = 250  # that of a .tl file, less what the manifest adds


def save(
    obj: Any,
    file: Path,
    *,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    durable: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Compute and save a Dask array, or a tree that holds some, as ``tensorlib.save`` takes.

    The workers write one shard for each chunk into a folder beside ``file``, which they must all be
    able to reach. The small manifest at ``file`` is written last, atomically. After any failure the
    dataset that was there is still whole; after success its shards are removed.
    """
    place = _place(located(file, storage_options))
    found: dict[str, tuple[da.Array, list[list[Any]]]] = {}
    manifest = {"tree": _without_arrays(obj, [], found)}
    metadata = {**(metadata or {}), DATASET_MARK: VERSION}
    _core.Image(manifest, metadata)  # bad input is refused before any work is done
    Codec.named(compression)
    dtypes = [_core.dtype(array.dtype.newbyteorder("=")).name for array, _ in found.values()]

    folder, options = Folder.new(place), {"compression": compression, "durable": durable}
    folder.create()
    try:
        writes = [_writes(array, folder, i, options) for i, (array, _) in enumerate(found.values())]
        shapes = dask.compute(*writes)
        _require_all_shards(folder, shapes)
        manifest["folder"] = folder.name
        manifest["arrays"] = [
            {"paths": paths, "dtype": dtype, "chunks": list(_chunks(blocks))}
            for (_, paths), dtype, blocks in zip(found.values(), dtypes, shapes, strict=True)
        ]
        if durable and isinstance(place, str):
            sinks.sync_folder(os.path.dirname(os.path.join(os.path.dirname(place), folder.name)))
        previous = _folder_at(place)
    except BaseException:
        folder.remove()
        raise
    # If this fails, the manifest may yet have been stored, so its shards stay.
    saving.save(manifest, place, metadata=metadata, durable=durable)
    if previous and previous.is_its_own:
        previous.remove()


def _place(file: Any) -> Place:
    """Workers have other working folders."""
    path = as_path(file)
    if path is None and not isinstance(file, Url):
        raise TypeError(f"dask.save takes the object, then a path or URL, not {name_of(file)}")
    if for_writing(name_of(file), None) is not TL:
        raise ValueError(f"dask.save writes only .tl, which {name_of(file)} does not name")
    return file if path is None else os.path.realpath(path)


def _without_arrays(
    node: Any, path: list[Any], found: dict[str, tuple[da.Array, list[list[Any]]]]
) -> Any:
    """Puts None for each Dask array, and notes where that was."""
    if len(path) > _MAX_NESTING:
        raise ValueError(f"cannot save it: it is nested over {_MAX_NESTING} deep, or is a cycle")
    if isinstance(node, da.Array):
        found.setdefault(node.name, (node, []))[1].append(path)
        return None
    if isinstance(node, dict):
        return {key: _without_arrays(value, [*path, key], found) for key, value in node.items()}
    if isinstance(node, list | tuple):
        members = [_without_arrays(value, [*path, i], found) for i, value in enumerate(node)]
        return members if isinstance(node, list) else tuple(members)
    return node


def _writes(array: da.Array, folder: Folder, number: int, options: dict[str, Any]) -> Any:
    """An array that holds the shape of each block, once that has been written."""
    return array.map_blocks(
        _ShardWriter(folder, number, array.dtype.newbyteorder("="), options),
        name=f"save-{number}-{folder.name[-16:]}",
        chunks=(*((1,) * count for count in array.numblocks), (array.ndim,)),
        new_axis=array.ndim,
        meta=np.empty((0,) * (array.ndim + 1), np.int64),
    )


class _ShardWriter:
    def __init__(
        self, folder: Folder, number: int, dtype: np.dtype[Any], options: dict[str, Any]
    ) -> None:
        self.folder, self.number, self.dtype, self.options = folder, number, dtype, options

    def __call__(self, block: Any, block_id: tuple[int, ...] = ()) -> np.ndarray[Any, Any]:
        name, place = self.folder.shard(self.number, block_id[:-1])
        t = _core.normalize(block if hasattr(block, "shape") else np.asarray(block))
        if not np.can_cast(t.dtype, self.dtype):
            raise TypeError(f"a block holds {t.dtype}, but its Dask array declares {self.dtype}")
        saving.save(t.to(self.dtype), place, metadata={SHARD_MARK: name}, **self.options)
        return np.array(t.shape, np.int64).reshape(*[1] * t.ndim, t.ndim)


def _require_all_shards(folder: Folder, shapes: tuple[np.ndarray[Any, Any], ...]) -> None:
    present = folder.names()
    for number, blocks in enumerate(shapes):
        for block in np.ndindex(blocks.shape[:-1]):
            if (name := folder.shard(number, block)[0]) not in present:
                raise FileNotFoundError(
                    f"{name_of(folder.manifest)}: a worker wrote the shard {name}, but it is not "
                    "here. The client and all workers must share the storage"
                )


def _chunks(shapes: np.ndarray[Any, Any]) -> Iterator[list[int]]:
    """The extents along each axis, which Dask may not have known beforehand."""
    for axis in range(shapes.ndim - 1):
        extents = np.moveaxis(shapes[..., axis], axis, 0).reshape(shapes.shape[axis], -1)
        if (extents != extents[:, :1]).any():
            raise ValueError(f"cannot save an array whose blocks do not line up on axis {axis}")
        yield extents[:, 0].tolist()


def _folder_at(place: Place) -> Folder | None:
    with (
        suppress(FileNotFoundError, FormatError, LookupError, TypeError),
        open_file(place) as reader,
    ):
        return Folder.named_in(place, reader)
    return None
