"""NumPy's .npz: a zip archive with one .npy file for each key."""

from typing import Any

from ..._core import FormatError, TensorInfo
from .. import trees
from ..contents import Contents
from ..sinks import Sink
from ..sources import Cursor, Parsed, Source
from ..trees import Unsupported
from . import npy, pt
from .archives import Archive, Member, write_archive
from .base import Format, Options, named_tensors
from .budget import Budget, BudgetedCursor, PastBudgetError
from .pt_pickles import PlainUnpickler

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
    budget, simplified = Budget(source), None
    for name in names:
        key = name.removesuffix(".npy")
        try:
            if key in root:
                raise FormatError("another member has the same key")
            if (header := _header(archive, name)) is None:
                root[key] = archive.read(name)  # as in NumPy
                continue
            root[key] = _array(archive.members[name], header, budget)
            if isinstance(header.dtype, Unsupported):
                simplified = npy.LOST_TYPE
        except FormatError as error:
            raise FormatError(f"member {trees.brief(name)}: {error}") from None
    return Contents("npz", source, root, members=archive.members, simplified=simplified)


def _is_from_macos(archive: Archive, name: str) -> bool:
    """It adds a member of its own for each file that it zips."""
    is_named_so = name.startswith("__MACOSX/") and name.rpartition("/")[2].startswith("._")
    return is_named_so and _header(archive, name) is None


def _header(archive: Archive, name: str) -> npy.Header | None:
    read = archive.head_reader(name)
    if archive.members[name].nbytes < len(npy.MAGIC) or read(len(npy.MAGIC)) != npy.MAGIC:
        return None
    return npy.read_header(read)


def _array(member: TensorInfo, header: npy.Header, budget: Budget) -> Any:
    if header.is_pickled:
        try:
            array, length = _unpickle(member, header, budget)
        except PastBudgetError:
            return budget.refusal("objects")
    else:
        length = header.length or member.nbytes
        if length > member.nbytes and isinstance(header.dtype, Unsupported):
            raise FormatError(f"it is cut short: it has {member.nbytes} of {length} bytes")
        array = None if length < member.nbytes else header.array_in(member, budget)
    if stray := member.nbytes - length:
        raise FormatError(f"it is damaged: it has {stray} stray bytes beyond its array")
    return array


def _unpickle(member: TensorInfo, header: npy.Header, budget: Budget) -> tuple[Any, int]:
    """All members share the budget."""
    if member.codec:
        budget.spend(member.nbytes)
    source = Parsed(npy.read_whole(member))
    cursor = BudgetedCursor(source, budget) if member.codec else Cursor(source)
    cursor.skip(header.size)
    unpickler = PlainUnpickler(cursor)
    unpickler.spend = budget.spend_references  # type: ignore[method-assign]
    return unpickler.load(), cursor.tell()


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
