"""A sharded checkpoint: a JSON index whose ``weight_map`` names the file that has each tensor."""

import errno
import json
import os
import stat

from .._core import FormatError
from ..io import trees
from ..io.described import Described
from ..io.sources import Descriptor, Source, at_url
from ..io.stored import Medium
from ..io.urls import Url
from . import choice
from .safetensors import MAX_HEADER, parse_json


def describe(medium: Medium, path: str | Url | None) -> Described:
    if medium.size > MAX_HEADER:
        raise FormatError(f"it looks like JSON, but a shard index has at most {MAX_HEADER} bytes")
    index = parse_json(medium.read(0, medium.size), "it looks like a shard index, but")
    places, notes = index.get("weight_map"), index.get("metadata")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise FormatError("it is JSON, but no shard index: it has no weight_map of file names")
    if path is None:
        raise FormatError("it is a shard index. Pass its path, so that its shards can be found")
    names = {name: _within_folder(name) for name in places.values()}
    shards = {name: _shard(path, name) for name in dict.fromkeys(names.values())}
    root = {}
    for key, name in places.items():
        held = shards[names[name]].root
        if not isinstance(held, dict) or key not in held:
            raise FormatError(f"shard {trees.brief(name)} lacks {trees.path_text([key])}")
        root[key] = held[key]
    metadata = {key: value for shard in shards.values() for key, value in shard.metadata.items()}
    for key, note in notes.items() if isinstance(notes, dict) else ():
        metadata[key] = note if isinstance(note, str) else json.dumps(note)
    format = next((shard.format for shard in shards.values()), "safetensors")
    whole = Described(format, root, medium, metadata=metadata)
    whole.sources += [shard.sources[0] for shard in shards.values()]
    return whole


def _within_folder(name: str) -> str:
    steps = name.replace("\\", "/").split("/")
    if not steps[0] or ".." in steps or not name.isprintable():
        raise FormatError(f"the shard {trees.brief(name)} is not a file inside the index's folder")
    return os.path.normpath(name)


def _source_beside(index: str | Url, name: str) -> Source:
    if isinstance(index, Url):
        return at_url(index.beside(name))
    folder = os.path.dirname(index)  # as given: the Hugging Face cache links to files elsewhere
    # Opening a FIFO would wait for a writer.
    descriptor = Descriptor(os.open(os.path.join(folder, name), os.O_RDONLY | os.O_NONBLOCK))
    status = os.fstat(descriptor.fileno())
    if not stat.S_ISREG(status.st_mode):
        raise FormatError("it is not a regular file")
    return Source(descriptor, 0, status.st_size)


def _shard(index: str | Url, name: str) -> Described:
    label = f"shard {trees.brief(name)}: "
    try:
        source = _source_beside(index, name)
        format = choice.identify(source.head(), name)
        if format in ("tl", "shards"):
            raise FormatError("a shard cannot be a .tl file or another index")
        return choice.describe(format, source, None, label)
    except FormatError as error:
        raise FormatError(f"{label}{error}") from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise FormatError(f"{label}it is missing") from None
        raise
