"""Storage for ``torch.distributed.checkpoint`` (DCP): verified shards and an atomic commit."""

import dataclasses
import errno
import io
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import StorageMeta, TensorProperties
from torch.distributed.checkpoint.storage import WriteResult

from . import _core
from ._core import FormatError, Tensor, TensorInfo
from .io import folders, trees
from .io.contents import named
from .io.dcp import writing
from .io.dcp.checkpoint import Checkpoint, read_archive, read_bytes
from .io.dcp.index import Chunk, Entry, Index, check_chunks
from .io.files import Path, as_path, name_of
from .io.remote.urls import StorageOptions, Url, located
from .io.slices import read_slice
from .io.sources import Source

__all__ = ["StorageReader", "StorageWriter"]

# What a value that is no tensor may name, besides what torch.load(weights_only=True) allows.
_PLAIN_DATA = {
    f"{module}.{name}"
    for module, names in {
        "_io": "BytesIO",
        "argparse": "Namespace",
        "builtins": "bytes dict float frozenset int list range slice",
        "collections": "defaultdict deque",
        "datetime": "date datetime time timedelta timezone",
        "decimal": "Decimal",
        "numpy": "dtype ndarray",
        "numpy._core.multiarray": "_reconstruct scalar",
        "numpy.core.multiarray": "_reconstruct scalar",
        "pathlib": "PosixPath PurePosixPath",
        "pathlib._local": "PosixPath PurePosixPath",
        "types": "SimpleNamespace",
        "uuid": "UUID",
    }.items()
    for name in names.split()
}


class StorageWriter(dcp.StorageWriter):  # type: ignore[misc]
    """For ``dcp.save`` and ``dcp.async_save``. Each rank writes one .tl file into ``folder``.

    The checkpoint appears all at once and survives a power cut. Until then an older one in the
    folder stays whole. ``StorageReader`` and ``tensorlib.load`` read it.
    """

    def __init__(self, folder: Path) -> None:
        self.checkpoint_id = _local_folder(folder)
        self._rank = 0
        self._older: set[str] = set()

    def reset(self, checkpoint_id: Path | None = None) -> None:
        if checkpoint_id:
            self.checkpoint_id = _local_folder(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return as_path(located(checkpoint_id, None)) is not None

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("an atomic commit needs all ranks to agree: use_collectives=True")
        self._rank = kwargs.get("rank") or 0

    def prepare_local_plan(self, plan: dcp.SavePlan) -> dcp.SavePlan:
        writing.make_folder(self.checkpoint_id)
        return plan

    def prepare_global_plan(self, plans: list[dcp.SavePlan]) -> list[dcp.SavePlan]:
        self._older = writing.shards_in(self.checkpoint_id)
        return plans

    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> torch.futures.Future:
        # The name is not in the plan, because a planner may use a plan again for the next save.
        file = writing.new_shard_name(self._rank)
        data, written = {}, []
        for item in plan.items:
            name, value = item.index.fqn, planner.resolve_data(item)
            if isinstance(value, io.BytesIO):
                value = _core.frombuffer(value.getvalue(), "uint8")
                data[Chunk(name, None, None, file)] = value
            elif 0 in item.tensor_data.chunk.sizes:
                continue
            else:
                offsets, shape = _box(item.tensor_data.chunk)
                if value.shape != shape:
                    raise ValueError(
                        f"{name} has shape {tuple(value.shape)}, but {shape} in the plan"
                    )
                data[Chunk(name, offsets, shape, file)] = value
            written.append((item.index, value.nbytes))
        size = writing.write_shard(self.checkpoint_id, file, data) if data else 0
        return _done([WriteResult(index, nbytes, (file, size)) for index, nbytes in written])

    def finish(self, metadata: dcp.Metadata, results: list[list[WriteResult]]) -> None:
        files, sizes = {}, {}
        for result in (result for of_rank in results for result in of_rank):
            file, sizes[file] = result.storage_data
            files[_key(result.index)] = file
        described = metadata.state_dict_metadata
        entries = {name: _entry(name, item, files) for name, item in described.items()}
        index = Index(entries, metadata.planner_data, str(uuid.uuid4()), sizes)
        writing.commit(self.checkpoint_id, index, self._older)


class StorageReader(dcp.StorageReader):  # type: ignore[misc]
    """For ``dcp.load``, from a folder or URL that ``StorageWriter`` or PyTorch's own writer made.

    Each rank reads only the slices that it needs, straight into its tensors.

    DCP's planner unpickles the values that are no tensors. It is given only those that are plain
    data, or of the classes and functions in ``classes``.
    """

    def __init__(
        self,
        folder: Path,
        *,
        classes: Iterable[type | str] = (),
        storage_options: StorageOptions = None,
    ) -> None:
        self._options = storage_options
        self._allowed = _PLAIN_DATA | {
            c if isinstance(c, str) else f"{c.__module__}.{c.__qualname__}" for c in classes
        }
        self._folder = _place(folder, storage_options)

    @property
    def checkpoint_id(self) -> str:
        return name_of(self._folder)

    def reset(self, checkpoint_id: Path | None = None) -> None:
        if checkpoint_id:
            self._folder = _place(checkpoint_id, self._options)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return as_path(checkpoint_id) is not None

    def read_metadata(self, *_: Any, **__: Any) -> dcp.Metadata:
        source = folders.file_in(self._folder, folders.DCP_INDEX)
        if source is None:
            problem = f"No finished checkpoint, since there is no {folders.DCP_INDEX} in"
            raise FileNotFoundError(errno.ENOENT, problem, self.checkpoint_id)
        try:
            self._checkpoint = Checkpoint(source)
            index = self._checkpoint.index
            check_chunks(index)  # DCP would leave a gap as it is
            described = {name: _described(entry) for name, entry in index.entries.items()}
        except FormatError as error:
            raise FormatError(f"{self.checkpoint_id}: {error}") from None
        ids = StorageMeta(self.checkpoint_id, index.save_id, str(uuid.uuid4()))
        return dcp.Metadata(described, index.planner_data, storage_meta=ids)

    def set_up_storage_reader(self, *args: Any, **kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: dcp.LoadPlan) -> dcp.LoadPlan:
        return dataclasses.replace(plan, storage_data=self._checkpoint.index.save_id)

    def prepare_global_plan(self, plans: list[dcp.LoadPlan]) -> list[dcp.LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise FormatError(
                f"{self.checkpoint_id}: the ranks see different checkpoints. Was it saved again?"
            )
        return plans

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> torch.futures.Future:
        try:
            shards = [self._locate(*shard) for shard in self._wanted(plan).items()]
            for reads in shards:
                for item, chunk, info in reads:
                    if chunk.shape is None:
                        planner.load_bytes(item, self._value(chunk, info))
        except FormatError as error:
            raise FormatError(f"{self.checkpoint_id}: {error}") from None
        try:
            for reads in shards:
                _read_tensors([read for read in reads if read[1].shape is not None], planner)
        except FormatError as error:
            raise FormatError(
                f"{self.checkpoint_id}: {error}. The state is partly overwritten"
            ) from None
        return _done(None)

    def _wanted(self, plan: dcp.LoadPlan) -> dict[str, list[tuple[dcp.ReadItem, Chunk]]]:
        """What the plan needs of each shard."""
        entries, chunks = self._checkpoint.index.entries, {}
        for name in {item.storage_index.fqn for item in plan.items}:
            chunks.update({(name, chunk.offsets): chunk for chunk in entries[name].chunks})
        wanted = defaultdict(list)
        for item in plan.items:
            if item.storage_index.offset is None or 0 not in item.lengths:
                chunk = chunks[_key(item.storage_index)]
                wanted[chunk.file].append((item, chunk))
        return wanted

    def _locate(self, file: str, wanted: list[tuple[dcp.ReadItem, Chunk]]) -> list["_Read"]:
        _, infos = self._checkpoint.locate(file, [chunk for _, chunk in wanted])
        return [(*pair, info) for pair, info in zip(wanted, infos, strict=True)]

    def _value(self, chunk: Chunk, info: TensorInfo) -> io.BytesIO:
        data = read_bytes(chunk, info)
        about = f"{info.source.label}{trees.brief(chunk.name)}"
        try:
            read_archive(Source(data, 0, len(data))).verify_rest()
            names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        except Exception as error:  # PyTorch's scan raises many kinds
            raise FormatError(f"{about}: {error}") from None
        if unknown := set(names) - self._allowed:
            raise FormatError(
                f"{about} would run {trees.brief(min(unknown))}. If you trust that, name it in "
                "StorageReader(folder, classes=[...])"
            )
        return io.BytesIO(data)


_Read = tuple[Any, Chunk, TensorInfo]  # a ReadItem, and what it reads from


def _read_tensors(reads: list[_Read], planner: dcp.LoadPlanner) -> None:
    """From one shard. Whole chunks are read together, unless the planner must see each in turn."""
    can_wait = type(planner).commit_tensor is dcp.DefaultLoadPlanner.commit_tensor
    waiting: dict[int, tuple[Chunk, TensorInfo, Tensor]] = {}
    for item, chunk, info in reads:
        tensor = planner.resolve_tensor(item).detach()
        if tensor.shape != item.lengths:
            raise ValueError(f"{chunk.name}: {item.lengths} was planned, but it has {tensor.shape}")
        target = _in_place(tensor)
        if target is not None and tensor.data_ptr() in waiting:  # tied weights must not race
            _read_chunks(list(waiting.values()))
            waiting.clear()
        if target is not None and can_wait and target.shape == info.shape:
            waiting[tensor.data_ptr()] = chunk, info, target
            continue
        buffer = _core.empty(tuple(item.lengths), info.dtype) if target is None else target
        starts = item.storage_offsets
        try:
            read_slice(
                info, [range(a, a + n) for a, n in zip(starts, item.lengths, strict=True)], buffer
            )
        except FormatError as error:
            raise named(error, trees.brief(chunk.name), info.source.label) from None
        if target is None:
            tensor.copy_(torch.from_dlpack(buffer))
        planner.commit_tensor(item, tensor)
    _read_chunks(list(waiting.values()))
    if reads and reads[0][2].source.has_changed():
        raise FormatError(f"{reads[0][2].source.label}it has changed while it was being read")


def _read_chunks(reads: list[tuple[Chunk, TensorInfo, Tensor]]) -> None:
    if not reads:
        return
    chunks, infos, targets = zip(*reads, strict=True)
    numbers = [info.number for info in infos]
    try:
        infos[0].table.read_into(numbers, targets)
    except FormatError as error:
        chunk = chunks[numbers.index(getattr(error, "row", numbers[0]))]
        raise named(error, trees.brief(chunk.name), infos[0].source.label) from None


def _in_place(tensor: torch.Tensor) -> Tensor | None:
    """The tensor's own memory. None if only PyTorch can write to it, as on a GPU."""
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        return None
    torch.autograd.graph.increment_version(tensor)
    return _core.target(tensor)


def _entry(name: str, described: Any, files: dict[Any, str]) -> Entry:
    if isinstance(described, dcp.BytesStorageMetadata):
        return Entry(None, (), [Chunk(name, None, None, files[name, None])])
    boxes = [_box(chunk) for chunk in described.chunks if 0 not in chunk.sizes]
    chunks = [Chunk(name, offsets, shape, files[name, offsets]) for offsets, shape in boxes]
    dtype = str(described.properties.dtype).removeprefix("torch.")
    return Entry(dtype, tuple(described.size), chunks)


def _described(entry: Entry) -> Any:
    if entry.dtype is None:
        return dcp.BytesStorageMetadata()
    if not isinstance(dtype := vars(torch).get(entry.dtype), torch.dtype):
        raise FormatError(f"PyTorch has no dtype {trees.brief(entry.dtype)}")
    chunks = [
        dcp.ChunkStorageMetadata(torch.Size(chunk.offsets), torch.Size(chunk.shape))
        for chunk in entry.chunks
    ]
    return dcp.TensorStorageMetadata(TensorProperties(dtype), torch.Size(entry.shape), chunks)


def _box(chunk: dcp.ChunkStorageMetadata) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(map(int, chunk.offsets)), tuple(map(int, chunk.sizes))


def _key(index: Any) -> tuple[str, tuple[int, ...] | None]:
    return index.fqn, None if index.offset is None else tuple(index.offset)


def _place(folder: Path, storage_options: StorageOptions) -> str | Url:
    place = located(folder, storage_options)
    return place if isinstance(place, Url) else os.fsdecode(place)


def _local_folder(folder: Path) -> str:
    if isinstance(place := _place(folder, None), Url):
        raise ValueError(f"StorageWriter needs a folder that all ranks have mounted, not {place}")
    return place


def _done(result: Any) -> torch.futures.Future:
    future = torch.futures.Future()
    future.set_result(result)
    return future
