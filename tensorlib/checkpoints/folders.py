"""A folder of checkpoints, on a local disk or at a URL."""

import os
from typing import Any

from ..io.files import absolute
from ..io.remote.urls import Url
from ..io.replacing import sync_folder


def folder_at(place: str | Url) -> "LocalFolder | RemoteFolder":
    return RemoteFolder(place) if isinstance(place, Url) else LocalFolder(absolute(place))


class LocalFolder:
    def __init__(self, path: str) -> None:
        self.place = path
        self.options: dict[str, Any] = {"durable": True}  # of a save into it

    def file(self, name: str) -> str:
        return os.path.join(self.place, name)

    def create(self) -> None:
        """A checkpoint survives a power cut only if the folders that lead to it do."""
        if not os.path.isdir(self.place):
            parent = os.path.dirname(self.place.rstrip("/"))
            LocalFolder(parent).create()
            os.makedirs(self.place, exist_ok=True)
            sync_folder(parent)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.place)
        except FileNotFoundError:
            return []


class RemoteFolder:
    def __init__(self, url: Url) -> None:
        self.place = url
        self.options: dict[str, Any] = {}  # an object store is durable unasked

    def file(self, name: str) -> Url:
        base = self.place.base_name
        return self.place.beside(f"{base}/{name}" if base else name)

    def create(self) -> None:
        from ..io.remote.uploads import make_folder

        self.place.request(make_folder)

    def names(self) -> list[str]:
        def listing(system: Any, path: str) -> list[str]:
            system.invalidate_cache(path)
            return [entry.rstrip("/").rpartition("/")[2] for entry in system.ls(path, detail=False)]

        try:
            return self.place.request(listing)
        except FileNotFoundError:
            return []
