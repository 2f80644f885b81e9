"""A sharded dataset: a .tl manifest, and a folder of one .tl shard for each chunk.

docs/format.md describes it. Each save fills a new folder, so the last one stays whole until the
manifest is replaced.
"""

import os
import re
import shutil
from contextlib import suppress
from typing import Any, NamedTuple

from .._core import FormatError
from ..io.reader import Reader
from ..io.urls import Url

MARK = "tensorlib.dataset"  # the metadata key of a manifest's version
SHARD_MARK = "tensorlib.shard"  # and that of a shard's own name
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
        if reader.metadata[MARK] != VERSION:
            raise FormatError(
                f"it is a dataset of version {reader.metadata[MARK]!r}. Upgrade tensorlib"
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
        return name, self._beside(name)

    def create(self) -> None:
        place = self._beside(self.name)
        if isinstance(place, str):
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(place))
            os.mkdir(place)
            return
        with place.access() as (system, path):
            if not system.async_impl:  # an object store has no folders
                system.makedirs(path, exist_ok=True)

    def names(self) -> set[str]:
        place = self._beside(self.name)
        found: list[Any] = []
        if isinstance(place, str):
            found = os.listdir(place)
        else:
            with suppress(FileNotFoundError), place.access() as (system, path):
                system.invalidate_cache(path)
                found = system.ls(path, detail=False)
        return {f"{self.name}/{name.rpartition('/')[2]}" for name in found}

    def remove(self) -> None:
        """As far as it can: shards that are left over do no harm."""
        place = self._beside(self.name)
        if isinstance(place, str):
            shutil.rmtree(place, ignore_errors=True)
            return
        with suppress(OSError), place.access() as (system, path):
            if found := system.find(path):
                system.rm(found if system.async_impl else path, recursive=not system.async_impl)

    def _beside(self, name: str) -> Place:
        if isinstance(self.manifest, Url):
            return self.manifest.beside(name)
        return os.path.join(os.path.dirname(self.manifest), name)


def _base_name(manifest: Place) -> str:
    return manifest.base_name if isinstance(manifest, Url) else os.path.basename(manifest)
