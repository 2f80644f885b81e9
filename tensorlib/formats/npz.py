"""NumPy's .npz: a zip archive with one .npy file for each key."""

from typing import Any

from .._core import FormatError
from .._engine import trees
from .._engine.contents import Unheld
from .._engine.described import Described
from .._engine.plans import Plan, named_tensors
from .._engine.stored import Stored
from . import npy
from .zip_reader import Archive
from .zip_writer import Member, ZipPlan

_MAX_NAME = 0xFFFF
_MAX_TRAILING = 1 << 20


def describe(archive: Archive) -> Described:
    if archive.members and not any(name.endswith(".npy") for name in archive.members):
        raise FormatError("it is a zip archive, but neither a .npz nor a PyTorch file")
    root: dict[str, Any] = {}
    for name in archive.members:
        key = name.removesuffix(".npy")
        try:
            if key in root:
                raise FormatError("another member has the same key")
            root[key] = _member(archive, name)
        except FormatError as error:
            raise FormatError(f"member {trees.brief(name)}: {error}") from None
    return Described("npz", root, archive.medium)


def _member(archive: Archive, name: str) -> Stored | Unheld | bytes:
    extent = archive.members[name]
    read = archive.head_reader(name)
    if extent.nbytes < len(npy.MAGIC) or read(len(npy.MAGIC)) != npy.MAGIC:
        return archive.read(name)  # as in NumPy
    header = npy.Header(read)
    array = header.describe(extent)
    # The checksum would have all of them inflated, for nothing.
    trailing = extent.nbytes - header.size - header.nbytes
    if isinstance(array, Stored) and extent.deflated is not None and trailing > _MAX_TRAILING:
        raise FormatError(f"it inflates to {trailing} bytes beyond its array; the limit is 1 MiB")
    return array


def plan(tree: Any, *, compression: str | None = None) -> Plan:
    members = []
    for key, t in named_tensors(tree, "a .npz file").items():
        name = f"{key}.npy".encode()
        if b"\0" in name or len(name) > _MAX_NAME:
            raise ValueError(
                f"cannot save {trees.path_text([key])}: a name in a .npz file has no NUL, and "
                f"takes at most {_MAX_NAME - 4} bytes"
            )
        members.append(Member(name, *npy.encode([key], t)))
    return ZipPlan(members, deflates=compression is not None)
