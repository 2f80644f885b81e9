"""The index that PyTorch writes: a pickle of its Metadata class, which is read here as data."""

from itertools import pairwise
from typing import Any

from ..._core import FormatError
from .. import trees
from ..formats.pickles import Unpickler, malformed
from ..records import Record
from ..shards import label_of
from ..sources import Cursor, Source
from .index import Chunk, Entry, Index, Shape, as_file_name, as_shape, invalid, is_count

_LONGEST_DTYPE = 100
_COST_OF_CHUNK = 64  # against the limit on copying. A real one takes more bytes than that

_Places = dict[tuple[str, Shape | None], tuple[str, tuple[int, int]]]  # to a file and a span


class _MetadataUnpickler(Unpickler):
    def known_call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if name == "torch.Size" and len(arguments) == 1:
            return as_shape(arguments[0])
        return NotImplemented


def read(source: Source) -> Index:
    cursor = Cursor(source)
    unpickler = _MetadataUnpickler(cursor)
    root = unpickler.load()
    if stray := source.size - cursor.tell():
        raise malformed(f"{stray} stray bytes follow it")
    match root:
        case {"state_dict_metadata": dict(described), "storage_data": dict(stored)}:
            places = _places(stored)
        case _:
            raise invalid("it lacks state_dict_metadata or storage_data")
    entries = {name: _entry(name, item, places, unpickler) for name, item in described.items()}
    return Index(entries, root.get("planner_data"), _save_id(root), _file_sizes(places))


def _save_id(root: Any) -> str | None:
    match root:
        case {"storage_meta": {"save_id": str(save_id)}}:
            return save_id
    return None


def _places(stored: dict[Any, Any]) -> _Places:
    places: _Places = {}
    for key, place in stored.items():
        match key, place:
            case _, {"transform_descriptors": [transform, *_]}:
                raise FormatError(
                    f"its chunks went through the extension {trees.brief(transform)}, "
                    "which tensorlib does not undo"
                )
            case {"fqn": str(name)}, {"relative_path": file, "offset": start, "length": size} if (
                is_count(start) and is_count(size)
            ):
                offsets = None if key.get("offset") is None else as_shape(key["offset"])
                places[name, offsets] = as_file_name(file), (start, size)
            case _:
                raise invalid("a chunk lacks its name, file, offset or length")
    return places


def _file_sizes(places: _Places) -> dict[str, int]:
    """It also makes sure that no bytes are used twice."""
    ordered = sorted((file, span, name) for (name, _), (file, span) in places.items())
    for (file, span, name), (next_file, (next_start, _), next_name) in pairwise(ordered):
        if file == next_file and sum(span) > next_start:
            raise FormatError(
                f"{label_of(file)}{trees.brief(name)} and {trees.brief(next_name)} overlap in it"
            )
    return {file: sum(span) for file, span, _ in ordered}


def _entry(name: Any, described: Any, places: _Places, unpickler: Unpickler) -> Entry:
    def chunk_at(offsets: Shape | None, shape: Shape | None) -> Chunk:
        if (name, offsets) not in places:
            where = f" at {offsets}" if offsets else ""
            raise FormatError(f"no shard has {trees.brief(name)}{where}")
        return Chunk(name, offsets, shape, *places[name, offsets])

    if type(name) is not str:
        raise invalid("a name is no text")
    match described:
        case Record() if described.type_name.endswith(".BytesStorageMetadata"):
            return Entry(None, (), [chunk_at(None, None)])
        case {"properties": properties, "size": shape, "chunks": list(chunks)}:
            unpickler.spend(_COST_OF_CHUNK * len(chunks))  # many tensors could share one list
            boxes = (box for box in map(_box, chunks) if 0 not in box[1])
            return Entry(_dtype(properties), as_shape(shape), [chunk_at(*box) for box in boxes])
    raise invalid(f"{trees.brief(name)} is described as neither a tensor nor bytes")


def _box(chunk: Any) -> tuple[Shape, Shape]:
    match chunk:
        case {"offsets": offsets, "sizes": sizes}:
            return as_shape(offsets), as_shape(sizes)
    raise invalid("a chunk lacks its offsets or sizes")


def _dtype(properties: Any) -> str:
    match properties:
        case {"__state__": (Record() as dtype, *_)} | {"dtype": Record() as dtype}:
            return str(dtype.type_name).removeprefix("torch.")[:_LONGEST_DTYPE]
    raise invalid("a tensor lacks its dtype")
