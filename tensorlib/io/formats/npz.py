"""NumPy's .npz: a zip archive with one .npy file for each key."""

from typing import Any

from ..._core import FormatError, TensorInfo
from .. import trees
from ..contents import Contents
from ..sinks import Sink
from ..sources import Source
from ..trees import Unsupported
from . import npy, pt
from .archives import Archive, Member, write_archive
from .base import Format, Options, named_tensors

_MAX_NAME = 0xFFFF


def read(source: Source) -> Contents:
    """A PyTorch file is a zip archive too, and only its members tell which this is."""
    archive = Archive(source)
    if (folder := pt.folder_in(archive)) is not None:
        return pt.read_archive(archive, folder)
    names = [name for name in archive.members if not _is_from_macos(archive, name)]
    if names and not any(name.endswith(".npy") for name in names):
        raise FormatError("it is a zip archive, but neither a .npz nor a PyTorch file")
    root: dict[str, Any] = {}
    for name in names:
        key = name.removesuffix(".npy")
        try:
            if key in root:
                raise FormatError("another member has the same key")
            array = _array(archive, name)
            root[key] = archive.read(name) if array is None else array  # as in NumPy
        except FormatError as error:
            raise FormatError(f"member {trees.brief(name)}: {error}") from None
    return Contents("npz", source, root, members=archive.members)


def _is_from_macos(archive: Archive, name: str) -> bool:
    """It adds a member of its own for each file that it zips."""
    is_named_so = name.startswith("__MACOSX/") and name.rpartition("/")[2].startswith("._")
    return is_named_so and _array(archive, name) is None


def _array(archive: Archive, name: str) -> TensorInfo | Unsupported | None:
    member, read = archive.members[name], archive.head_reader(name)
    if member.nbytes < len(npy.MAGIC) or read(len(npy.MAGIC)) != npy.MAGIC:
        return None
    header = npy.read_header(read)
    array = header.array_in(member)
    if isinstance(array, TensorInfo) and (stray := member.nbytes - header.length):
        raise FormatError(f"it is damaged: it has {stray} stray bytes beyond its array")
    return array


def write(obj: Any, sink: Sink, options: Options) -> None:
    members = []
    for key, t in named_tensors(obj, "a .npz file").items():
        name = f"{key}.npy".encode()
        if b"\0" in name or len(name) > _MAX_NAME:
            raise ValueError(
                f"cannot save {trees.path_text([key])}: a name in a .npz file has no NUL, and "
                f"takes at most {_MAX_NAME - 4} bytes"
            )
        members.append(Member(name, *npy.encode([key], t)))
    write_archive(members, sink, deflates=options.compression is not None)


FORMAT = Format("npz", b"PK\3\4|PK\5\6", read, write, compression="deflate")
