"""What every format gives load, open, verify and the command."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from .._core import FormatError, Tensor
from . import trees
from .entries import Entry
from .runs import Picks
from .sources import Source

Key = str | int

DATASET_MARK = "tensorlib.dataset"  # the metadata key of a manifest's version


class Contents(Protocol):
    """One saved object. Tensors go by number, and values by position; the root is at 0.

    A FormatError about one tensor has its number as ``entry``, and says "{tensor}" for its path.
    """

    format: str
    codec: str  # of the tensors that are compressed
    verifies_slices: bool
    length: int  # in the first source
    sources: list[Source]

    @property
    def metadata(self) -> dict[str, str]: ...

    def __len__(self) -> int:
        """The number of tensors."""

    def describe(self, number: int) -> Entry: ...

    def read(self, numbers: list[int] | None) -> list[Tensor]:
        """The listed tensors, or all."""

    def map(self, numbers: list[int] | None, /) -> Sequence[Tensor | None]:
        """None for each that cannot be used where it lies."""

    def verify(self, numbers: list[int] | None) -> None: ...

    def verify_rest(self) -> None:
        """Checks what has a checksum, but is part of neither the tree nor a tensor."""

    def fill(self, entry: Entry, picks: list[Picks], target: Tensor) -> None:
        """Reads a part of a tensor into a target that has as many axes, and is not empty."""

    def tree(self, leaves: Any, position: int = 0, /) -> Any:
        """A value, with ``leaves[n]`` for tensor number n."""

    def outline(self) -> Any:
        """The root, with an Entry for each tensor, and an Unheld for each that cannot be loaded."""

    def peek(self, position: int, /) -> tuple[type | None, int, bool]:
        """dict, list or None; the length; and whether open() should make a lazy view of it."""

    def find(self, position: int, key: str, /) -> int | None:
        """Where a dict has a key's value."""

    def find_metadata(self, position: int, /) -> int | None:
        """Where a state dict has its ``_metadata``."""

    def members(self, position: int, /) -> dict[Key, int]:
        """Where each member of a container is."""


class Unheld:
    """Stands for a tensor of a dtype or kind that tensorlib does not hold, so the rest can load."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype


def is_manifest(contents: Contents) -> bool:
    """True if the data is in the shards of a dataset."""
    return contents.format == "tl" and DATASET_MARK in contents.metadata


def refuse_manifest(contents: Contents) -> None:
    if is_manifest(contents):
        raise FormatError("it is the manifest of a sharded dataset. Use tensorlib.dask.load")


def entries_of(contents: Contents) -> list[Entry]:
    return [contents.describe(number) for number in range(len(contents))]


def select(contents: Contents, keys: Iterable[Key]) -> tuple[dict[Any, int], list[int]]:
    """Where the values of some top-level keys are, and the numbers of the tensors in them.

    A state dict's ``_metadata`` comes along, under ``trees.METADATA``.
    """
    if contents.peek(0)[0] is not dict:
        raise TypeError("keys= needs a file that holds a dict")
    members = contents.members(0)
    try:
        positions: dict[Any, int] = {key: members[key] for key in keys}
    except KeyError as error:
        error.add_note("It was asked for with keys=, but is no top-level key of the file.")
        raise
    if (metadata := contents.find_metadata(0)) is not None:
        positions[trees.METADATA] = metadata
    seen: dict[int, bool] = defaultdict(bool)
    for position in positions.values():
        contents.tree(seen, position)
    return positions, sorted(seen)


def explain_all(errors: list[FormatError], contents: Contents) -> list[str]:
    """The engine knows a tensor by its number. This puts the first path to it in each message."""
    numbers = [getattr(error, "entry", None) for error in errors]
    wanted, paths = set(numbers) - {None}, dict[int | None, str]()
    for path, node, _ in trees.walk(contents.outline() if wanted else None):
        if isinstance(node, Entry) and node.number in wanted and node.number not in paths:
            paths[node.number] = trees.path_text(path)
    return [
        str(error)
        if number is None
        else str(error).replace("{tensor}", paths.get(number, f"tensor {number}"))
        for error, number in zip(errors, numbers, strict=True)
    ]


def explain(error: FormatError, contents: Contents) -> str:
    return explain_all([error], contents)[0]
