"""A sharded checkpoint: a JSON index whose ``weight_map`` names the file that has each tensor."""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from .._core import FormatError, TensorInfo
from . import formats, trees
from .contents import Contents
from .formats.json_headers import MAX_HEADER, parse_json
from .records import metadata_of, state_dict
from .remote.urls import Url
from .sources import Source, open_source


def is_index(head: bytes) -> bool:
    """A safetensors file may start so too, but with a length that has zeros in it."""
    return bool(re.match(rb'(?:\xef\xbb\xbf)?\s*\{\s*"', head)) and head[4:8] != bytes(4)


def read(source: Source, path: str | Url | None) -> Contents:
    if source.size > MAX_HEADER:
        raise FormatError(f"it looks like JSON, but a shard index has at most {MAX_HEADER} bytes")
    index = parse_json(source.read(0, source.size), "it looks like a shard index, but")
    places, notes = index.get("weight_map"), index.get("metadata")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise FormatError("it is JSON, but no shard index: it has no weight_map of file names")
    if path is None:
        raise FormatError("it is a shard index. Pass its path, so that its shards can be found")
    names = {name: within_folder(name) for name in set(places.values())}
    in_order = dict.fromkeys(names[name] for name in places.values())
    shards = {name: _read_shard(path, name) for name in in_order}
    root, roots = {}, {name: shard.tree() for name, shard in shards.items()}
    for key, name in places.items():
        held = roots[names[name]]
        if isinstance(held, TensorInfo):  # a .npy file has no key of its own
            held = {key: held}
        if not isinstance(held, dict) or key not in held:
            raise FormatError(f"shard {trees.brief(name)} lacks {trees.path_text([key])}")
        root[key] = held[key]
    if parts := [part for part in map(metadata_of, roots.values()) if isinstance(part, dict)]:
        root = state_dict(root, {module: part[module] for part in parts for module in part})

    metadata = {key: text for shard in shards.values() for key, text in shard.metadata.items()}
    for key, note in notes.items() if isinstance(notes, dict) else ():
        metadata[key] = note if isinstance(note, str) else json.dumps(note)
    format = next((shard.format for shard in shards.values()), "safetensors")
    members = {f"{n}/{m}": info for n, shard in shards.items() for m, info in shard.members.items()}
    whole = Contents(format, source, root, metadata=metadata, members=members)
    whole.sources += [shard.sources[0] for shard in shards.values()]
    return whole


def within_folder(name: str) -> str:
    steps = name.replace("\\", "/").split("/")
    if not steps[0] or ".." in steps or not name.isprintable():
        raise FormatError(f"the shard {trees.brief(name)} is not a file inside the index's folder")
    return os.path.normpath(name)


def label_of(name: str) -> str:
    return f"shard {trees.brief(name)}: "


@contextmanager
def opening(index: str | Url, name: str) -> Iterator[Source]:
    """A file beside the index. A FormatError within the block gets its name."""
    try:
        if isinstance(index, Url):
            source = open_source(index.beside(name))
        else:  # the folder as given: the Hugging Face cache links to files elsewhere
            source = open_source(os.path.join(os.path.dirname(index), name))
        if source is None:
            raise FormatError("it is not a regular file")
        source.label = label_of(name)
        yield source
    except FormatError as error:
        raise FormatError(f"{label_of(name)}{error}") from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise FormatError(f"{label_of(name)}it is missing") from None
        raise


def _read_shard(index: str | Url, name: str) -> Contents:
    with opening(index, name) as source:
        if is_index(head := source.head()):
            raise FormatError("a shard cannot be another index")
        shard = formats.identify(head, name).read(source)
        if stray := source.size - shard.length:
            raise FormatError(f"{stray} stray bytes follow its object")
        shard.refuse_manifest()
        return shard
