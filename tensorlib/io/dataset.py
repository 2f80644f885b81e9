"""A sharded dataset: a .tl manifest, and a folder of one .tl shard for each chunk.

docs/format.md describes it. Each save fills a new folder, so the last one stays whole until the
manifest is replaced.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import FormatError
from .contents import DATASET_MARK
from .files import as_path, name_of
from .lazy import LazyTensor
from .reader import Reader
from .reader import open as open_file
from .remote.urls import Url

SHARD_MARK = "tensorlib.shard"  # the metadata key of a shard's own name
VERSION = "1"

Place = str | Url

_FOLDER = re.compile(r"[^/\0]+\.shards/[0-9a-f]{16}")


class Folder(NamedTuple):
    """The shards of one save. ``name`` starts from the folder that the manifest is in."""

    manifest: Place
    name: str

    @classmethod
    def new(cls, manifest: Place) -> "Folder":
        return cls(manifest, f"{_base_name(manifest)}.shards/{os.urandom(8).hex()}")

    @classmethod
    def named_in(cls, manifest: Place, reader: Reader) -> "Folder":
        if reader.metadata[DATASET_MARK] != VERSION:
            raise FormatError(
                f"it is a dataset of version {reader.metadata[DATASET_MARK]!r}. Upgrade tensorlib"
            )
        name = reader["folder"]
        if not _FOLDER.fullmatch(name):
            raise FormatError(f"{name!r} is not a folder of shards beside the manifest")
        return cls(manifest, name)

    @property
    def is_its_own(self) -> bool:
        """False for a manifest that was copied or renamed: another may need these shards."""
        return self.name.partition("/")[0] == f"{_base_name(self.manifest)}.shards"

    def shard(self, array: int, block: tuple[int, ...]) -> tuple[str, Place]:
        """Its name, which it also holds, and where it is."""
        name = f"{self.name}/{'.'.join(map(str, (array, *block)))}.tl"
        return name, self.beside(name)

    def beside(self, name: str) -> Place:
        if isinstance(self.manifest, Url):
            return self.manifest.beside(name)
        return os.path.join(os.path.dirname(self.manifest), name)


class Sharded(NamedTuple):
    """One array of a dataset. ``paths`` lead to its places in the tree."""

    folder: Folder
    number: int
    dtype: np.dtype[Any]
    chunks: tuple[tuple[int, ...], ...]
    paths: list[list[Any]]

    @contextmanager
    def shard(self, block: tuple[int, ...]) -> Iterator[Reader]:
        """The open shard, once it is known to be the right one."""
        name, place = self.folder.shard(self.number, block)
        shape = tuple(extents[i] for extents, i in zip(self.chunks, block, strict=True))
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
            yield shard


@contextmanager
def reading_manifest(file: Any) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"{name_of(file)}: it is not a valid manifest: {error!r}") from None
    except FormatError as error:
        raise FormatError(f"{name_of(file)}: {error}") from None


def arrays_in(file: Any, reader: Reader) -> list[Sharded]:
    path = as_path(file)
    if path is None and not isinstance(file, Url):
        raise FormatError("it is a dataset's manifest. Pass its path, so that its shards are found")
    folder = Folder.named_in(file if path is None else os.path.realpath(path), reader)
    return [
        Sharded(folder, i, _core.dtype(a["dtype"]), tuple(map(tuple, a["chunks"])), a["paths"])
        for i, a in enumerate(reader["arrays"])
    ]


def damage_to_shards(file: Any) -> Iterator[FormatError]:
    """One error for each shard of a dataset that is missing, swapped or damaged."""
    with open_file(file) as reader, reading_manifest(file):
        arrays = arrays_in(file, reader)
    for array in arrays:
        for block in np.ndindex(*map(len, array.chunks)):
            try:
                with array.shard(block) as shard:
                    shard.root.read()
            except FormatError as error:
                yield error


def _base_name(manifest: Place) -> str:
    return manifest.base_name if isinstance(manifest, Url) else os.path.basename(manifest)
