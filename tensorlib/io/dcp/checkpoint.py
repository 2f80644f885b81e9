"""An open distributed checkpoint: its index, and the chunks in its shards, checked against that."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ... import _dtypes
from ..._core import MAGIC, FormatError, Table, TensorInfo
from .. import formats, shards, trees
from ..casting import is_floating
from ..contents import Contents, named
from ..folders import DCP_INDEX
from ..formats.tl import TlContents
from ..sources import LocalFile, Source, open_source
from . import manifest, pickled
from .index import Chunk, Index

_MOST_OPEN_SHARDS = 128  # there may be thousands, and a process has few descriptors


def is_other_tl_file(source: Source) -> bool:
    """True if it has only the name of an index."""
    with _about_the_index():
        return source.head().startswith(MAGIC) and manifest.MARK not in TlContents(source).metadata


@contextmanager
def _about_the_index() -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{DCP_INDEX}: {error}") from None


def _read_index(source: Source) -> Index:
    if not source.head().startswith(MAGIC):
        return pickled.read(source)
    contents = TlContents(source)
    if manifest.MARK not in contents.metadata:
        raise FormatError("it is a .tl file, but no index of a distributed checkpoint")
    if stray := source.size - contents.length:
        raise FormatError(f"{stray} stray bytes follow its object")
    return manifest.read(contents)


class Checkpoint:
    """It opens a shard only when it is asked for chunks of that."""

    def __init__(self, source: Source) -> None:
        self.source = source
        with _about_the_index():
            self.index = _read_index(source)

    def locate(self, file: str, chunks: list[Chunk]) -> tuple[Source, list[TensorInfo]]:
        """The shard, and the chunks as rows of one table. Other values are vectors of bytes."""
        with self._opening(file) as source:
            is_ours = chunks[0].span is None
            infos = _in_tl(source, file, chunks) if is_ours else _in_archives(source, chunks)
            if source.size != self.index.file_sizes[file]:
                raise FormatError(self._wrong_size(file, source))
            for chunk, info in zip(chunks, infos, strict=True):
                self._check(chunk, info)
        if len(self.index.file_sizes) > _MOST_OPEN_SHARDS and not source.is_remote:
            source = _Reopened(source)
            moved = {info: _moved(info, source, 0) for info in infos}  # which keeps ties
            infos = [moved[info] for info in infos]
        if infos[0].table is None:
            table = Table(infos)
            rows = list(table)
            infos = [rows[table.numbers[info]] for info in infos]
        return source, infos

    def verify_archives(self, file: str, chunks: list[Chunk]) -> None:
        """Checks what PyTorch keeps beside each chunk's elements."""
        spans = [chunk.span for chunk in chunks if chunk.span and chunk.shape is not None]
        with self._opening(file) as source:
            for span in spans:
                read_archive(source.part(*span)).verify_rest()

    @contextmanager
    def _opening(self, file: str) -> Iterator[Source]:
        place = self.source.place if self.source.is_remote else self.source.name
        with shards.opening(place, file) as source:
            # One of ours can tell what it has been swapped for, so that is read first.
            if source.size != self.index.file_sizes[file] and not source.head().startswith(MAGIC):
                raise FormatError(self._wrong_size(file, source))
            yield source

    def _wrong_size(self, file: str, source: Source) -> str:
        return (
            f"it has {source.size} bytes instead of {self.index.file_sizes[file]}. "
            "It is unfinished, or has been swapped for another file"
        )

    def _check(self, chunk: Chunk, info: TensorInfo) -> None:
        dtype = _dtypes.named(self.index.entries[chunk.name].dtype or "uint8")
        shape = (info.nbytes,) if chunk.shape is None else chunk.shape
        # A planner may round weights as it saves them. DCP then casts them back.
        is_cast = dtype is not None and is_floating(dtype) and is_floating(info.dtype)
        if info.shape != shape or not (is_cast or dtype is None or info.dtype == dtype):
            raise FormatError(
                f"{trees.brief(chunk.name)} is {info.dtype} {info.shape} in it, instead of "
                f"{dtype} {shape}. It may have been swapped for another file"
            )


def read_bytes(chunk: Chunk, info: TensorInfo) -> bytes:
    """Those of a value that is no tensor."""
    try:
        return info.table.read([info.number])[0].tobytes()
    except FormatError as error:
        raise named(error, trees.brief(chunk.name), info.source.label) from None


def _in_tl(source: Source, file: str, chunks: list[Chunk]) -> list[TensorInfo]:
    contents = TlContents(source)
    if (found := contents.metadata.get(manifest.SHARD_MARK)) != file:
        raise FormatError(
            f"it has been swapped for {trees.brief(found) if found else 'another file'}"
        )
    tree, infos = contents.tree(), []
    for key in map(manifest.key_of, chunks):
        if not isinstance(tree, dict) or not isinstance(tree.get(key), TensorInfo):
            raise FormatError(f"it lacks {trees.brief(key)}")
        infos.append(tree[key])
    return infos


def _in_archives(source: Source, chunks: list[Chunk]) -> list[TensorInfo]:
    """PyTorch's shard is a row of archives, each of which torch.save wrote."""
    infos = []
    for chunk in chunks:
        assert chunk.span
        start, size = chunk.span
        source.require(start + size)
        if chunk.shape is None:
            infos.append(TensorInfo(source, start, "uint8", (size,)))
            continue
        try:
            part = source.part(start, size)
            info = read_archive(part).root
            if not isinstance(info, TensorInfo) or info.source is not part:
                raise FormatError("it is no plain tensor")
        except FormatError as error:
            raise FormatError(f"{trees.brief(chunk.name)} at byte {start}: {error}") from None
        infos.append(_moved(info, source, start))
    return infos


def read_archive(source: Source) -> Contents:
    if not (head := source.head()).startswith(b"PK\3\4"):
        raise FormatError("it is not what torch.save writes. The shard may have been swapped")
    return formats.identify(head, "").read(source)


def _moved(info: TensorInfo, source: Source, start: int) -> TensorInfo:
    """The same view, of a source in which the old one begins at ``start``."""
    base = info.base
    compressed = base.size if base.codec else None
    position = start + base.position
    moved = TensorInfo(source, position, base.dtype, base.shape, base.checksum, compressed)
    if info is base:
        return moved
    reduced: Any = info.__reduce__()  # view(), and its arguments with the base first
    return moved.view(*reduced[1][1:])


class _Reopened(Source):
    """A local file that is open only while it is read."""

    __slots__ = ("_version",)

    def __init__(self, source: Source) -> None:
        super().__init__(source.data, 0, source.size, source.name, source.address())
        self.label = source.label

    @property
    def data(self) -> LocalFile:
        if (source := self._reopen()) is None:
            raise FormatError(f"{self.label}it has changed since it was opened")
        file: LocalFile = source.data
        return file

    @data.setter
    def data(self, file: LocalFile) -> None:
        self._version = _version_of(file)

    def _reopen(self) -> Source | None:
        source = open_source(self.place) if os.path.exists(self.place) else None
        return source if source and _version_of(source.data) == self._version else None

    def read(self, position: int, size: int) -> bytes:
        return self.part(0).read(position, size)

    def has_changed(self) -> bool:
        return self._reopen() is None

    def address(self) -> str:
        return str(self.place)


def _version_of(file: LocalFile) -> tuple[Any, ...]:
    return os.fstat(file.fileno()).st_ino, file.version
