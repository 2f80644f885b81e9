"""tensorlib.dask.save."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import dask
import dask.array as da
import numpy as np

from .. import _core
from ..io import replacing, saving
from ..io.compression import Zstd
from ..io.contents import DATASET_MARK
from ..io.dataset import SHARD_MARK, VERSION, Folder, Place
from ..io.files import Path, as_path, name_of
from ..io.formats import for_writing
from ..io.formats.base import Compression
from ..io.reducing import Reducer
from ..io.remote import uploads
from ..io.remote.urls import StorageOptions, Url, located
from . import _folders
from ._trees import Split


def save(
    obj: Any,
    file: Path,
    *,
    compression: Compression = None,
    metadata: dict[str, str] | None = None,
    durable: bool | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Compute and save a Dask array, or a tree that holds some, as ``tensorlib.save`` takes.

    The workers write one shard for each chunk into a folder beside ``file``, which they must all be
    able to reach. The small manifest at ``file`` is written last, atomically. After any failure the
    dataset that was there is still whole. Its shards are removed once the new manifest has been
    read back, and by default only once the new dataset is on disk.
    """
    place, split = _place(located(file, storage_options)), Split(obj)
    manifest = {"tree": split.rest}
    metadata = {**(metadata or {}), DATASET_MARK: VERSION}
    _core.Builder(metadata, False).add(
        manifest, False, Reducer()
    )  # refuses bad input before any work
    Zstd.named(compression)
    arrays = split.arrays()
    dtypes = [_core.dtype(array.dtype.newbyteorder("=")).name for array, _ in arrays]
    if isinstance(place, Url):
        uploads.check_options(place, durable)
    elif durable is None:
        durable = os.path.exists(place)

    folder = Folder.new(place)
    options: dict[str, Any] = {"compression": compression, "durable": durable}
    _folders.remove_abandoned(folder)
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(_folders.marked(folder))
            _folders.create(folder)
            if isinstance(place, Url):
                uploads.check(place, durable)
            writes = [_writes(array, folder, i, options) for i, (array, _) in enumerate(arrays)]
            shapes = dask.compute(*writes)
            _require_all_shards(folder, shapes)
            manifest["folder"] = folder.name
            manifest["arrays"] = [
                {"paths": paths, "dtype": dtype, "chunks": list(_chunks(blocks))}
                for (_, paths), dtype, blocks in zip(arrays, dtypes, shapes, strict=True)
            ]
            if durable and isinstance(place, str):
                replacing.sync_folder(f"{place}.shards")
                replacing.sync_folder(os.path.dirname(place))
            previous = _folders.named_by(place)
        except BaseException:
            _folders.remove(folder)
            raise
        _publish(manifest, folder, previous, {"metadata": metadata, "durable": durable})


def _publish(
    manifest: dict[str, Any], folder: Folder, previous: Folder | None, options: dict[str, Any]
) -> None:
    """Replaces the manifest, and then removes the shards that it no longer names."""
    place = folder.manifest
    try:
        saving.save(manifest, place, **options)
    except BaseException as error:
        # A request that seems to have failed may yet reach its server, so then the shards stay.
        if isinstance(place, str) or getattr(error, "errno", None) == errno.ENOTSUP:
            with suppress(OSError):
                if _folders.named_by(place) == previous:
                    _folders.remove(folder)
        raise
    current = _folders.named_by(place)
    if current in (previous, None):
        problem = "the new manifest was sent, but cannot be read back. No shards were removed"
        raise OSError(errno.EIO, problem, name_of(place))
    if current == folder:  # or else another save has already taken its place
        _folders.unmark(folder)
    if previous and previous.is_its_own:
        with ExitStack() as cleanup:
            with suppress(OSError):  # a full disk has no room for a mark
                cleanup.enter_context(_folders.marked(previous))
            _folders.remove(previous)


def _place(file: Any) -> Place:
    """Workers have other working folders."""
    path = as_path(file)
    if path is None and not isinstance(file, Url):
        raise TypeError(f"dask.save takes the object, then a path or URL, not {name_of(file)}")
    if for_writing(name_of(file), None, needs_tl=True).name != "tl":
        raise ValueError(f"dask.save writes only .tl, which {name_of(file)} does not name")
    return file if path is None else os.path.realpath(path)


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
    present = _folders.shards_in(folder)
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
