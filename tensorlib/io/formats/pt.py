"""What torch.save writes: a pickle whose tensors are views of storages kept beside it.

They are members of a zip archive or, in the legacy layout, follow the pickle.
"""

import re
from typing import Any

from ..._core import FormatError, TensorInfo
from .. import trees
from ..contents import Contents
from ..sources import Cursor, Parsed, Source
from . import torchscript
from .archives import Archive
from .base import Format
from .pickles import malformed
from .pt_pickles import LegacyUnpickler, TorchUnpickler, damaged_storage
from .pt_writer import write

_OWN_RECORDS = re.compile(r"data\.pkl|data/[^/]*|byteorder|version|\..*|__MACOSX/.*")


def folder_in(archive: Archive) -> str | None:
    """The folder that holds the records, if it is a PyTorch file."""
    pickles = (name for name in archive.members if name.rpartition("/")[2] == "data.pkl")
    return next((name.removesuffix("data.pkl") for name in pickles), None)


def read_archive(archive: Archive, folder: str) -> Contents:
    members = archive.members
    for name in members:
        if not name.startswith((folder, "__MACOSX/")) or (not folder and name.endswith(".npy")):
            raise FormatError(f"it is a PyTorch file, but {trees.brief(name)} is no part of that")
    archive.ignore_missing_checksums()  # PyTorch can be told to leave them out
    if f"{folder}constants.pkl" in members:
        return _read_script(archive, folder)
    root, unpickler = _unpickle(archive, folder, "data", TorchUnpickler)
    for name in members:
        if not _OWN_RECORDS.fullmatch(name.removeprefix(folder)):
            unpickler.simplify(f"the member {trees.brief(name)}")
    return Contents("pt", archive.source, root, members=members, simplified=unpickler.simplified)


def _read_script(archive: Archive, folder: str) -> Contents:
    module, unpickler = _unpickle(archive, folder, "data", torchscript.ScriptUnpickler)
    names = torchscript.Names(archive, folder, unpickler.spend)
    tensors = names.state_dict(module)
    if not tensors:  # a frozen module, or libtorch's optimizer
        constants, _ = _unpickle(archive, folder, "constants", torchscript.ScriptUnpickler)
        tensors = names.all_tensors(module, constants)
    loss = "the code and attributes of a TorchScript module"
    return Contents("pt", archive.source, tensors, members=archive.members, simplified=loss)


def _unpickle(
    archive: Archive, folder: str, name: str, kind: type[TorchUnpickler]
) -> tuple[Any, TorchUnpickler]:
    """The record ``name``.pkl, whose storages are in the folder ``name``."""
    members = archive.members
    order = archive.read(f"{folder}byteorder") if f"{folder}byteorder" in members else b"little"
    if order not in (b"little", b"big"):
        raise FormatError(f"it has the unknown byte order {order[:20]!r}")

    def storage_for(key: str, nbytes: int) -> TensorInfo:
        member = members.get(f"{folder}{name}/{key}")
        if member is None or member.nbytes != nbytes:
            found = "is missing" if member is None else f"has {member.nbytes}"
            raise damaged_storage(key, f"should have {nbytes} bytes, but {found}")
        return member

    cursor = Cursor(Parsed(archive.read(f"{folder}{name}.pkl")))
    unpickler = kind(cursor, storage_for, is_swapped=order == b"big")
    try:
        root = unpickler.load()
        if stray := cursor.source.size - cursor.tell():
            raise malformed(f"{stray} stray bytes follow it")
    except FormatError as error:
        raise FormatError(f"{name}.pkl: {error}") from None
    return root, unpickler


def read_legacy(source: Source) -> Contents:
    cursor = Cursor(source)
    unpickler = LegacyUnpickler(cursor)
    root = unpickler.load_with_storages()
    return Contents("pt", source, root, length=cursor.tell(), simplified=unpickler.simplified)


# That of the legacy layout. npz.read() passes the zip layout on to read_archive().
_SIGNATURE = rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8|L119547037146038801333356"

FORMAT = Format("pt", _SIGNATURE, read_legacy, write, holds_trees=True)
