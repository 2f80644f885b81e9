"""open: a file's tree, built only as far as it is looked at."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

from .._core import FormatError
from . import pending
from .contents import Key, Node
from .files import Path, Readable, is_many
from .lazy import Handle, LazyTensor, StoredRows, rows_of
from .rebuilding import with_objects
from .reducing import Classes, by_name
from .remote.urls import StorageOptions, located
from .trees import has_plain_keys

# Scanning for a key builds nothing, but takes as long as a fraction of listing them all.
_SCANS_BEFORE_LISTING = 8
_KEYS_IN_REPR = 20


def open(
    file: Path | Readable | Sequence[Path | Readable],
    *,
    classes: Classes = None,
    storage_options: StorageOptions = None,
) -> "Reader":
    """Open a saved file without reading its tensors. Use it in a ``with`` block, or close it.

    A list of files of one structure opens as one, with their tensors joined along axis 0.
    """
    known = by_name(classes)
    if is_many(file):
        from .many import ManyHandle

        return Reader(ManyHandle.open_all(file, storage_options), known)
    return Reader(Handle.open(pending.after(located(file, storage_options))), known)


class Reader:
    """An open file. Indexing, ``len``, ``in`` and iteration act on ``root``.

    It may be shared by threads and forked children, and pickles as a reference to its file.
    """

    def __init__(self, handle: Handle, classes: dict[str, Any] | None = None) -> None:
        self._handle, self._classes = handle, classes or {}
        self._root = _value_at(handle, self._classes, handle.contents.root, ())
        self._format = handle.contents.format

    @property
    def root(self) -> Any:
        """The saved object. Tensors are LazyTensors, and what holds them is a read-only view."""
        _ = self._handle.contents  # which refuses if the file is closed
        return self._root

    @property
    def format(self) -> str:
        return self._format

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._handle.contents.metadata)

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def close(self) -> None:
        """Reads that have begun still finish. Any later use raises ValueError."""
        self._handle.close()

    def keys(self) -> Any:
        """The keys of a saved dict."""
        return self.root.keys()

    def values(self) -> Any:
        """The values of a saved dict."""
        return self.root.values()

    def items(self) -> Any:
        """The keys and values of a saved dict."""
        return self.root.items()

    def get(self, key: Any, default: Any = None) -> Any:
        """The value of a saved dict's key, or ``default`` if it has no such key."""
        return self.root.get(key, default)

    def __getitem__(self, key: Any) -> Any:
        return self.root[key]

    def __len__(self) -> int:
        return len(self.root)

    def __iter__(self) -> Iterator[Any]:
        members: Iterator[Any] = iter(self.root)
        return members

    def __contains__(self, key: object) -> bool:
        return key in self.root

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._handle, self._classes)

    def _as_stored(self, rows: StoredRows) -> Any:
        return _stored(self._handle, self._handle.contents.root, rows)

    def __repr__(self) -> str:
        state = ", closed" if self.closed else _first_keys(self._root)
        return f"<tensorlib.Reader of {self._handle.name!r}{state}>"


def _first_keys(value: Any) -> str:
    """The end of a repr. It is empty if there are no keys, or the file is closed or damaged."""
    with suppress(ValueError, OSError):
        if isinstance(value, Mapping) and value:
            shown = [repr(key) for key in islice(value, _KEYS_IN_REPR)]
            shown = [text if len(text) <= 100 else f"{text[:97]}..." for text in shown]
            rest = len(value) - len(shown)
            return f": {', '.join(shown)}{f' and {rest} more' if rest else ''}"
    return ""


class _Leaves:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __getitem__(self, number: int) -> LazyTensor:
        return LazyTensor(self._handle, number)


def _stored(handle: Handle, node: Node, rows: StoredRows) -> Any:
    """A value as the file has it, to be saved to another."""
    return handle.contents.build(node, rows_of(handle, rows))


_Path = tuple[Any, ...]  # ... leads to a state dict's _metadata


def _value_at(handle: Handle, classes: dict[str, Any], node: Node, path: _Path) -> Any:
    contents = handle.contents
    kind, length, is_lazy = contents.peek(node)
    if kind and is_lazy:
        return (_LazyDict if kind is dict else _LazyList)(handle, classes, node, path, length)
    try:
        return with_objects(contents.build(node, _Leaves(handle)), classes)
    except FormatError as error:
        raise FormatError(f"{handle.name}: {error}") from None


def _follow(handle: Handle, classes: dict[str, Any], path: _Path) -> Any:
    value = Reader(handle, classes).root
    for key in path:
        value = value._metadata if key is ... else value[key]
    return value


class _Container:
    _listing: dict[Key, Node] | None = None
    _scans = 0

    def __init__(
        self, handle: Handle, classes: dict[str, Any], node: Node, path: _Path, length: int
    ) -> None:
        self._handle, self._classes = handle, classes
        self._node, self._path, self._length = node, path, length
        self._built: dict[Any, Any] = {}  # all but tensors, which cost little to build again

    def __len__(self) -> int:
        _ = self._handle.contents
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return _follow, (self._handle, self._classes, self._path)

    def _as_stored(self, rows: StoredRows) -> Any:
        return _stored(self._handle, self._node, rows)

    def _children(self) -> dict[Key, Node]:
        contents = self._handle.contents
        if self._listing is None:
            try:
                listing = contents.children(self._node)
                if not has_plain_keys(listing):
                    listing = with_objects(listing, self._classes)  # whose values are places
                self._listing = listing
            except FormatError as error:
                raise FormatError(f"{self._handle.name}: {error}") from None
        return self._listing

    def _member(self, key: Any, node: Node) -> Any:
        if key in self._built:
            return self._built[key]
        value = _value_at(self._handle, self._classes, node, (*self._path, key))
        if not isinstance(value, LazyTensor):
            self._built[key] = value
        return value


class _LazyDict(_Container, Mapping[Key, Any]):
    def __getitem__(self, key: Key) -> Any:
        return self._member(key, self._find(key))

    def __contains__(self, key: Any) -> bool:
        try:
            self._find(key)
        except KeyError:
            return False
        return True

    @property
    def _metadata(self) -> Any:
        node = self._handle.contents.state_metadata(self._node)
        if node is None:
            raise AttributeError("only a state dict has _metadata")
        return self._member(..., node)

    def _find(self, key: Key) -> Node:
        if not self._listing and self._scans < _SCANS_BEFORE_LISTING and isinstance(key, str):
            self._scans += 1
            with suppress(KeyError):  # a scan overlooks a key that is only equal to a str
                return self._handle.contents.find(self._node, key)
        return self._children()[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._children())

    def __repr__(self) -> str:
        return f"<lazy dict of {self._length} keys{_first_keys(self)}>"


class _LazyList(_Container, Sequence[Any]):
    def __getitem__(self, index: Any) -> Any:
        children = self._children()
        if isinstance(index, slice):
            return [self._member(i, children[i]) for i in range(self._length)[index]]
        if not -self._length <= index < self._length:
            raise IndexError(f"index {index} is out of range for a list of {self._length}")
        position = range(self._length)[index]
        return self._member(position, children[position])

    def __repr__(self) -> str:
        return f"<lazy list of {self._length} items>"
