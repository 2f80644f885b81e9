"""Writes a distributed checkpoint: shards under new names, and then the index that commits them."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..._core import Descriptor, FormatError
from ..folders import DCP_INDEX, file_in
from ..replacing import sync_folder
from ..saving import save
from . import manifest
from .checkpoint import Checkpoint
from .index import Chunk, Index, check_chunks

_OUR_SHARD = re.compile(r"rank\d+-[0-9a-f]{16}\.tl")
_PYTORCH_SHARD = re.compile(r"__\d+_\d+\.distcp")


def make_folder(folder: str) -> None:
    """Durably, with its parents."""
    if os.path.isdir(folder):
        return
    parent = os.path.dirname(folder.rstrip("/")) or "."
    make_folder(parent)
    os.makedirs(folder, exist_ok=True)  # another rank may be first
    sync_folder(parent)


def shards_in(folder: str) -> set[str]:
    """Those that we wrote: for the last checkpoint, and for saves that failed."""
    return set(filter(_OUR_SHARD.fullmatch, os.listdir(folder)))


def new_shard_name(rank: int) -> str:
    return f"rank{rank}-{os.urandom(8).hex()}.tl"


def write_shard(folder: str, file: str, data: dict[Chunk, Any]) -> int:
    """Returns its size."""
    path = os.path.join(folder, file)
    tree = {manifest.key_of(chunk): tensor for chunk, tensor in data.items()}
    save(tree, path, metadata={manifest.SHARD_MARK: file}, durable=True)
    return os.path.getsize(path)


def commit(folder: str, index: Index, older: set[str]) -> None:
    """Then removes the shards of the checkpoint that it replaced, and those in ``older``."""
    check_chunks(index)
    with _locked(folder):
        _check_shards_exist(folder, index)
        older = older | _committed_shards(folder)
        path, metadata = os.path.join(folder, DCP_INDEX), {manifest.MARK: manifest.VERSION}
        save(manifest.as_tree(index), path, metadata=metadata, durable=True)
        for file in older - index.file_sizes.keys():
            with suppress(OSError):  # the save has succeeded
                os.unlink(os.path.join(folder, file))


def _check_shards_exist(folder: str, index: Index) -> None:
    for file in index.file_sizes:
        if not os.path.exists(os.path.join(folder, file)):
            raise FileNotFoundError(
                f"{folder}: the shard {file} is missing. All ranks must see the same folder, "
                "and one save to it must end before the next begins"
            )


def _committed_shards(folder: str) -> set[str]:
    """Only names that a writer gives count, so a hostile index cannot have other files removed."""
    try:
        source = file_in(folder, DCP_INDEX)
        files = Checkpoint(source).index.file_sizes if source else {}
    except (FormatError, OSError):
        return set()
    return {file for file in files if _OUR_SHARD.fullmatch(file) or _PYTORCH_SHARD.fullmatch(file)}


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Or one save could remove another's shards between their check and their commit."""
    descriptor = Descriptor(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor.fileno(), fcntl.LOCK_EX)
        yield
    finally:
        with suppress(OSError):  # closing is not enough, if a child was forked meanwhile
            fcntl.flock(descriptor.fileno(), fcntl.LOCK_UN)
        descriptor.close()
