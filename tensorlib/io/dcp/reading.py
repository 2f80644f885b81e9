"""A distributed checkpoint as one tree, with its chunks joined."""

from collections.abc import Iterator
from typing import Any

from ... import _core, _dtypes
from ..._core import FormatError, TensorInfo
from .. import trees
from ..contents import Contents
from ..joined import Part, join
from ..sources import Parsed, Source
from ..trees import Unsupported
from .checkpoint import Checkpoint, is_other_tl_file, read_archive, read_bytes
from .index import Chunk, Entry, by_file, check_chunks, nested

# Tied and expanded chunks repeat what is stored. The limit is that of a single file.
_FREE_EXPANSION = 1 << 30
_MAX_EXPANSION = 100


def read(source: Source) -> Contents | None:
    """``source`` has the name of an index. None if it is an ordinary .tl file."""
    return None if is_other_tl_file(source) else _DcpContents(Checkpoint(source))


class _Archive(Parsed):
    """A value's bytes. Unlike those within a pickle, they may hold the storages of tensors."""

    __slots__ = ()


class _DcpContents(Contents):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, index = checkpoint, checkpoint.index
        check_chunks(index)
        self._files = by_file(_readable_chunks(index.entries))
        shards = []
        self._infos: dict[Chunk, TensorInfo] = {}
        for file, chunks in self._files.items():
            shard, infos = checkpoint.locate(file, chunks)
            shards.append(shard)
            self._infos.update(zip(chunks, infos, strict=True))

        self._joined: dict[Any, TensorInfo] = {}
        self._values: dict[TensorInfo, Contents] = {}
        values = {name: self._node(entry) for name, entry in index.entries.items()}
        simplified = next((v.simplified for v in self._values.values() if v.simplified), None)
        root = nested(values, index.planner_data)
        super().__init__("dcp", checkpoint.source, root, simplified=simplified)
        self.sources += shards
        self._check_expansion()

    def _node(self, entry: Entry) -> Any:
        if entry.dtype is None:
            return self._value(entry.chunks[0])
        if (dtype := _dtypes.named(entry.dtype)) is None:
            return Unsupported(f"the dtype {trees.brief(entry.dtype)}")
        if not _core.stored_nbytes(dtype, entry.shape):
            return TensorInfo(Parsed(b""), 0, dtype, entry.shape)
        parts = tuple(Part(chunk.offsets or (), self._infos[chunk]) for chunk in entry.chunks)
        if len(parts) == 1 and parts[0].info.dtype == dtype:
            return parts[0].info
        if (dtype, parts) not in self._joined:  # or else it is tied to another
            self._joined[dtype, parts] = join(dtype, entry.shape, parts)
        return self._joined[dtype, parts]

    def _value(self, chunk: Chunk) -> Any:
        info = self._infos[chunk]
        if info not in self._values:  # a shard could tie many names to one large value
            source = _Archive(read_bytes(chunk, info))
            source.label = f"{info.source.label}{trees.brief(chunk.name)}: "
            try:
                self._values[info] = read_archive(source)
            except FormatError as error:
                raise FormatError(f"{source.label}{error}") from None
        return self._values[info].root

    def _check_expansion(self) -> None:
        needed, stored = sum(info.nbytes for info in self.table), sum(s.size for s in self.sources)
        if needed > _FREE_EXPANSION + _MAX_EXPANSION * stored:
            raise FormatError(
                f"its chunks repeat {stored} bytes to make {needed}. They may make at most 1 GiB "
                f"plus {_MAX_EXPANSION} times what is in the shards"
            )

    def verify_rest(self) -> None:
        super().verify_rest()
        for value in self._values.values():
            value.verify_rest()
        for file, chunks in self._files.items():
            self._checkpoint.verify_archives(file, chunks)


def _readable_chunks(entries: dict[str, Entry]) -> Iterator[Chunk]:
    for entry in entries.values():
        if entry.dtype is None or _dtypes.named(entry.dtype) is not None:
            yield from entry.chunks
