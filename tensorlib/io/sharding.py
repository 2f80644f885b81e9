"""Saves a checkpoint as Hugging Face does: shards, and a JSON index that names them.

No shard is ever written over. So replacing the index is the one step that turns the old checkpoint
into the new one.
"""

import errno
import fcntl
import json
import operator
import os
import pathlib
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from typing import Any, NamedTuple

from .._core import Builder, Descriptor, FormatError
from . import formats
from .files import absolute, as_path, index_name, name_of, remove
from .formats.base import Format, Options, named_tensors
from .formats.json_headers import MAX_HEADER, parse_json
from .pieces import Leaf
from .quantized import is_packed
from .records import metadata_of, state_dict
from .remote import uploads
from .remote.urls import Url
from .replacing import PathSink, copy_permissions, sync_folder
from .sinks import Durable, Sink, UrlSink
from .sources import open_source
from .syncing import sync

DEFAULT_SIZE = "5GB"  # as in huggingface_hub

_MOST_OPEN_SHARDS = 128
# An index may name any file, but only these are taken for its shards and removed.
_SHARD_NAME = r"[^/\\\0]+\.(?:safetensors|bin|pth?|ckpt|tl|np[yz])"

Place = str | Url
Shard = dict[str, Leaf]


def save(
    obj: Any,
    file: Any,
    max_shard_size: int | str | None,
    format_name: str | None,
    options: Options,
    durable: Durable,
    on_sink: Callable[[Sink], object] = lambda _: None,
) -> None:
    """``on_sink`` gets each shard's sink before it is written."""
    index, limit = Index.at(file), parse_size(max_shard_size)
    format = index.format(format_name)
    Builder(options.metadata, False)  # which checks its type
    tensors = named_tensors(obj, "a sharded checkpoint", holds_packed=format.name != "npz")
    shards, nbytes = _split(tensors, limit, keeps_ties=format.holds_trees)
    if shards and metadata_of(tensors) is not None:
        shards[0] = state_dict(shards[0], metadata_of(tensors))
    metadata = {key: text for key, text in (options.metadata or {}).items() if key != "total_size"}
    # transformers 4 refuses a safetensors file that does not say which framework it is for.
    in_shards = {"format": "pt"} | metadata if format.name == "safetensors" else None

    def write(shard: Shard, sink: Sink) -> None:
        on_sink(sink)
        format.save(shard, sink, options._replace(metadata=in_shards))

    with _folder_for(index.place, durable) as is_alone:
        present = index.neighbours()
        index.refuse_rival(present)
        names = index.new_names(len(shards), format, present, is_alone)
        places = {key: name for name, shard in zip(names, shards, strict=True) for key in shard}
        text = _index_text({key: places[key] for key in tensors}, metadata, nbytes)
        if durable is None and isinstance(index.place, str) and index.name in present:
            durable = True
        _replace(index, text, dict(zip(names, shards, strict=True)), write, durable)


def parse_size(size: int | str | None) -> int:
    size = DEFAULT_SIZE if size is None else size
    if not isinstance(size, str):
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"max_shard_size is an int or text such as '5GB', not {size!r}")
        nbytes = operator.index(size)
    elif match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I?))?B?", size.strip().upper()):
        power = "KMGT".index(match[2]) + 1 if match[2] else 0
        nbytes = int(Fraction(match[1]) * (1024 if match[3] else 1000) ** power)
    else:
        nbytes = 0
    if nbytes <= 0:
        raise ValueError(f"a shard's size is a positive one such as 5GB or 500MiB, not {size!r}")
    return nbytes


def _split(tensors: Shard, limit: int, *, keeps_ties: bool) -> tuple[list[Shard], int]:
    """The shards, and how many bytes of elements they store. Only one file can hold a tie."""
    shards: list[Shard] = []
    homes: dict[int, Shard] = {}
    filled = total = 0
    for key, t in tensors.items():
        if not (keeps_ties and id(t) in homes):
            nbytes = (t["data"] if is_packed(t) else t).nbytes
            if not shards or filled + nbytes > limit:
                shards.append({})
                filled = 0
            homes[id(t)] = shards[-1]
            filled += nbytes
            total += nbytes
        homes[id(t)][key] = t
    return shards, total


def _index_text(places: dict[str, str], metadata: dict[str, str], nbytes: int) -> bytes:
    notes: dict[str, Any] = {**metadata, "total_size": nbytes}
    if re.fullmatch("[0-9]{1,30}", metadata.get("total_parameters", "")):
        notes["total_parameters"] = int(notes["total_parameters"])  # which reading made text
    text = json.dumps({"metadata": notes, "weight_map": places}, indent=2).encode() + b"\n"
    if len(text) > MAX_HEADER:
        raise ValueError(f"cannot save a shard index of over {MAX_HEADER} bytes")
    return text


class Index(NamedTuple):
    """Where an index is, or is to be, and the files around it."""

    place: Place
    name: str  # such as model.safetensors.index.json, or model.safetensors.index.fp16.json
    stem: str  # model, or model.fp16
    suffix: str  # .safetensors

    @classmethod
    def at(cls, file: Any) -> "Index":
        path = as_path(file)
        name = file.base_name if isinstance(file, Url) else os.path.basename(path or "")
        if not (match := index_name(name)):
            raise ValueError(
                f"cannot save {name_of(file)} in shards: that needs the path or URL of an index, "
                "such as model/model.safetensors.index.json"
            )
        stem, suffix = os.path.splitext(match["single"])
        place = file if path is None else absolute(path)
        return cls(place, name, stem + (match["variant"] or ""), suffix)

    def format(self, name: str | None) -> Format:
        format = formats.for_writing(self.stem + self.suffix, name)
        if format.name == "npy":
            raise ValueError(f"cannot save {self.name}: a .npy file holds only one tensor")
        return format

    def beside(self, name: str) -> Place:
        if isinstance(self.place, Url):
            return self.place.beside(name)
        return os.path.join(os.path.dirname(self.place), name)

    def neighbours(self) -> set[str]:
        """The names in its folder."""
        if isinstance(self.place, str):
            return set(os.listdir(os.path.dirname(self.place)))

        def listed(system: Any, path: str) -> set[str]:
            system.invalidate_cache(system._parent(path))
            paths = system.ls(system._parent(path), detail=False)
            return {path.rpartition("/")[2] for path in paths}

        try:
            return self.place.request(listed)
        except FileNotFoundError:
            return set()

    def shards(self) -> set[str]:
        """The names of those that it has now in its own folder. A damaged index has none."""
        with suppress(FileNotFoundError, FormatError):
            source = open_source(self.place)
            if source and source.size <= MAX_HEADER:
                places = parse_json(source.read(0, source.size), "the index").get("weight_map")
                names = places.values() if isinstance(places, dict) else ()
                texts = {os.path.normpath(name) for name in names if isinstance(name, str)}
                return {name for name in texts if re.fullmatch(_SHARD_NAME, name)}
        return set()

    def refuse_rival(self, present: set[str]) -> None:
        """from_pretrained takes model.safetensors or pytorch_model.bin before their index."""
        single = self.stem + self.suffix
        is_looked_for = re.fullmatch(r"\w*model(?:\.\w+)?\.(?:safetensors|bin)", single)
        if is_looked_for and single in present:
            raise FileExistsError(
                errno.EEXIST,
                "from_pretrained would read this file instead of the new shards. Save to another "
                "folder, or move this file away",
                name_of(self.beside(single)),
            )

    def new_names(self, count: int, format: Format, present: set[str], is_alone: bool) -> list[str]:
        """The usual names, if no other save has used them or could be using them."""
        is_telling = re.fullmatch(_SHARD_NAME, f"_{self.suffix}") and self.format(None) is format
        suffix = self.suffix if is_telling else f".{format.name}"
        endings = [f"-{number + 1:05}-of-{count:05}{suffix}" for number in range(count)]
        usual = [self.stem + ending for ending in endings]
        if is_alone and present.isdisjoint([self.name, *usual]):
            return usual
        tag = os.urandom(6).hex()
        return [f"{self.stem}-{tag}{ending}" for ending in endings]

    def remove(self, name: str) -> None:
        remove(self.beside(name))


@contextmanager
def _folder_for(index: Place, durable: Durable) -> Iterator[bool]:
    """Makes the folder, and yields whether a lock shows that this is the only save there."""
    if isinstance(index, Url):
        uploads.check_options(index, durable)
        index.request(lambda system, path: uploads.make_folder(system, system._parent(path)))
        uploads.check(index, durable)
        yield False
        return
    folder = os.path.dirname(index)
    if os.path.dirname(os.path.realpath(index)) != os.path.realpath(folder):
        raise ValueError(
            f"cannot save {index}: it is a link to another folder, where the new shards would be "
            "missing. Remove the link, or save to another folder"
        )
    missing = [parent for parent in pathlib.Path(index).parents if not parent.exists()]
    try:
        os.makedirs(folder, exist_ok=True)
        for made in missing if durable else ():
            sync_folder(str(made.parent))
        with _locked(folder) as is_locked:
            yield is_locked
    except BaseException:
        with suppress(OSError):
            for made in missing:
                made.rmdir()
        raise


@contextmanager
def _locked(folder: str) -> Iterator[bool]:
    descriptor, is_locked = Descriptor(folder, os.O_RDONLY | os.O_DIRECTORY), False
    try:
        with suppress(OSError):  # it is held, or this file system has no locks
            fcntl.flock(descriptor.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        descriptor.close()


def _replace(
    index: Index,
    text: bytes,
    shards: dict[str, Shard],
    write: Callable[[Shard, Sink], None],
    durable: Durable,
) -> None:
    place, may_arrive = index.place, False
    sink = UrlSink(place, durable) if isinstance(place, Url) else PathSink(place, durable)
    try:
        with sink:
            if isinstance(place, str):
                sink.open(0)  # which refuses a read-only index before any work
            _write_shards(index, shards, write, durable)
            old = index.shards()
            may_arrive = isinstance(place, Url)  # as a request that seems to have failed can
            sink.write([text])
    except BaseException:
        with suppress(OSError):
            for name in () if may_arrive else shards.keys() - index.shards():
                with suppress(OSError):
                    index.remove(name)
        raise
    if old and index.shards() == old:
        problem = "the new index was sent, but cannot be read back. No shards were removed"
        raise OSError(errno.EIO, problem, name_of(place))
    _remove_unused(index, old)


def _write_shards(
    index: Index, shards: dict[str, Shard], write: Callable[[Shard, Sink], None], durable: Durable
) -> None:
    """Local shards get their names together at the end, so that a kill leaves none behind."""
    old_shard = min(index.shards(), default=None)
    with ExitStack() as unnamed:
        for count, (name, shard) in enumerate(shards.items()):
            if count % _MOST_OPEN_SHARDS == 0:
                unnamed.close()
            place = index.beside(name)
            if isinstance(place, Url):
                with (upload := UrlSink(place, durable)):
                    write(shard, upload)
                continue
            sink = _ShardSink(place, durable, old_shard and str(index.beside(old_shard)))
            unnamed.enter_context(sink)
            write(shard, sink)
            sink.settle()


class _ShardSink(PathSink):
    """A new file, with the permissions of a shard that it succeeds."""

    def __init__(self, path: str, durable: Durable, old_shard: str | None) -> None:
        super().__init__(path, durable)
        self._old_shard = old_shard

    def settle(self) -> None:
        """Does the slow part of committing."""
        self._finish()
        if self._syncs:
            sync(self._target.fileno())

    def _open(self, least_size: int) -> Any:
        file = super()._open(least_size)
        if self._old_shard:
            with suppress(FileNotFoundError):
                copy_permissions(self._old_shard, os.stat(self._old_shard), file.fileno())
        return file


def _remove_unused(index: Index, names: set[str]) -> None:
    """Spares what any index in the folder names, such as a copy of the old one."""
    if not names:
        return
    try:
        for other in filter(index_name, index.neighbours()):
            names = names - Index.at(index.beside(other)).shards()
    except OSError:
        return
    for name in names:
        with suppress(OSError):  # the save has succeeded
            index.remove(name)
