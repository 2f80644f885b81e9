"""A sharded checkpoint: a JSON index whose ``weight_map`` names the file that has each tensor."""

import errno
import json
import os

from .._core import FormatError
from . import trees
from .described import Described
from .descriptors import LocalFile
from .formats.identifying import identify
from .formats.json_headers import MAX_HEADER, parse_json
from .formats.table import SHARD_INDEX, TL
from .records import metadata_of, state_dict
from .remote.urls import Url
from .sources import Source, at_url, whole_file
from .stored import Medium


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
    root, roots = {}, {name: shard.root for name, shard in shards.items()}
    for key, name in places.items():
        held = roots[names[name]]
        if not isinstance(held, dict) or key not in held:
            raise FormatError(f"shard {trees.brief(name)} lacks {trees.path_text([key])}")
        root[key] = held[key]
    if parts := [part for part in map(metadata_of, roots.values()) if isinstance(part, dict)]:
        root = state_dict(root, {module: part[module] for part in parts for module in part})
    metadata = {key: value for shard in shards.values() for key, value in shard.metadata.items()}
    for key, note in notes.items() if isinstance(notes, dict) else ():
        metadata[key] = note if isinstance(note, str) else json.dumps(note)
    format = next((shard.format for shard in shards.values()), "safetensors")
    checked = {f"{n}/{m}": e for n, shard in shards.items() for m, e in shard.checked.items()}
    whole = Described(format, root, medium, metadata=metadata, checked=checked)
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
    source = whole_file(LocalFile(os.path.join(folder, name), os.O_RDONLY | os.O_NONBLOCK), name)
    if source is None:
        raise FormatError("it is not a regular file")
    return source


def _shard(index: str | Url, name: str) -> Described:
    label = f"shard {trees.brief(name)}: "
    try:
        source = _source_beside(index, name)
        format = identify(source.head(), name)
        if format in (TL, SHARD_INDEX):
            raise FormatError("a shard cannot be a .tl file or another index")
        shard: Described = format.describe(Medium(source, label))
        if stray := source.end - shard.length:
            raise FormatError(f"{stray} stray bytes follow its object")
        return shard
    except FormatError as error:
        raise FormatError(f"{label}{error}") from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise FormatError(f"{label}it is missing") from None
        raise
