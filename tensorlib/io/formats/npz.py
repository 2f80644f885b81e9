"""NumPy's .npz: a zip archive with one .npy file for each key."""

from collections.abc import Callable
from typing import Any

from ..._core import FormatError
from .. import trees
from ..contents import Unheld
from ..described import Described
from ..plans import Plan, named_tensors
from ..stored import Extent, Stored
from . import npy
from .zip_reader import Archive
from .zip_writer import Member, ZipPlan

_MAX_NAME = 0xFFFF


def describe(archive: Archive) -> Described:
    names = [name for name in archive.members if not _is_from_macos(archive, name)]
    if names and not any(name.endswith(".npy") for name in names):
        raise FormatError("it is a zip archive, but neither a .npz nor a PyTorch file")
    root: dict[str, Any] = {}
    for name in names:
        key = name.removesuffix(".npy")
        try:
            if key in root:
                raise FormatError("another member has the same key")
            root[key] = _member(archive, name)
        except FormatError as error:
            raise FormatError(f"member {trees.brief(name)}: {error}") from None
    return Described("npz", root, archive.medium, checked=archive.members)


def _is_from_macos(archive: Archive, name: str) -> bool:
    """It adds a member of its own for each file that it zips."""
    is_named_so = name.startswith("__MACOSX/") and name.rpartition("/")[2].startswith("._")
    return is_named_so and not _is_array(archive.members[name], archive.head_reader(name))


def _is_array(extent: Extent, read: Callable[[int], bytes]) -> bool:
    return extent.nbytes >= len(npy.MAGIC) and read(len(npy.MAGIC)) == npy.MAGIC


def _member(archive: Archive, name: str) -> Stored | Unheld | bytes:
    extent = archive.members[name]
    read = archive.head_reader(name)
    if not _is_array(extent, read):
        return archive.read(name)  # as in NumPy
    header = npy.Header(read)
    array = header.describe(extent)
    stray = extent.nbytes - header.size - header.nbytes
    if stray and isinstance(array, Stored):
        raise FormatError(f"it is damaged: it has {stray} stray bytes beyond its array")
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
