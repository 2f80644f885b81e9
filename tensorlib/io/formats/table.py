"""The formats, one row each. A row's module is imported on first use, to keep start-up quick."""

import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from ... import _core

Compression = str | tuple[str, int] | None
Classes = Iterable[type | str] | None

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


class Format:
    """``reader`` and ``writer`` name functions in this package, as "module.function".

    A reader takes a Medium and gives a Described. A writer takes a normalized tree and gives a
    Plan; it also gets ``metadata=`` and ``compression=``, if the row allows them. A ``measurer``
    tells where an object ends in a stream, for a format whose objects may follow each other. A
    format that holds objects has a ``converter``, which makes Records of them before the tree is
    normalized; its writer gets ``classes=``.

    ``signature`` is a pattern for a file's first bytes, and the first row to match wins. If none
    does, ``resembles`` is asked, with those bytes and the file's name.
    """

    def __init__(
        self,
        name: str,
        suffixes: tuple[str, ...] = (),
        *,
        signature: bytes | None = None,
        resembles: Callable[[bytes, str], object] | None = None,
        reader: str = "",
        writer: str = "",
        measurer: str = "",
        converter: str = "",
        holds_metadata: bool = False,
        compression: str | None = None,
    ) -> None:
        self.name, self.suffixes = name, suffixes
        self.signature, self.resembles = signature, resembles
        self.reader, self.writer, self.measurer = reader, writer, measurer
        self.converter = converter
        self.holds_metadata, self.compression = holds_metadata, compression

    def describe(self, medium: Any) -> Any:
        return _function(self.reader)(medium)

    def measure(self, file: Any, head: bytes) -> tuple[bytes, int]:
        """All that has been read of a stream, which starts with ``head``; and the full length."""
        return _function(self.measurer)(file, head) if self.measurer else (head, sys.maxsize)

    def plan(
        self,
        obj: Any,
        compression: Compression,
        metadata: dict[str, str] | None,
        classes: frozenset[str],
    ) -> Any:
        if metadata and not self.holds_metadata:
            holders = " and ".join(f".{row.name}" for row in FORMATS if row.holds_metadata)
            raise ValueError(f"save: .{self.name} files hold no metadata. {holders} files do")
        if compression not in (None, self.compression):
            choices = f"None or {self.compression!r}" if self.compression else "None"
            raise ValueError(
                f"save: compression for .{self.name} is {choices}, not {compression!r}. "
                "For zstd, write a .tl file"
            )
        tree = _core.normalize(obj, _function(self.converter) if self.converter else None)
        options = {
            "metadata": metadata,
            "compression": compression,
            "classes": self.converter and classes,
        }
        return _function(self.writer)(tree, **{k: v for k, v in options.items() if v})


def _function(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)


def _resembles_t7(head: bytes, name: str) -> object:
    binary = b"[\3\4\7\10]\0{3}\1\0{3}|[\2\6]\0{3}...\0|\0{3}[\3\4\7\10]\0{3}\1|\0{3}[\2\6]\0"
    if re.match(binary + rb"|4\n1\n\d+\n[A-Za-z]", head, re.DOTALL):
        return True
    # Its text mode looks like a column of numbers, so the name has a say.
    text = rb"[3478]\n1\n\d+\n|0\n\Z|[15]\n\S+\n\Z|[26]\n\d+\n"
    return re.match(text, head) and not name.lower().endswith(TEXT_SUFFIXES)


def _resembles_safetensors(head: bytes, name: str) -> object:
    """A damaged one, whose reader will say what is wrong with its header."""
    is_named = name.endswith(".safetensors") and any(head[:4]) and head[4:8] == bytes(4)
    return is_named or re.match(rb'(?![ -~\s]{8}).{8}\{"', head, re.DOTALL)


# io/ handles these two itself: .tl has engines of its own, and an index leads to other files.
TL = Format("tl", ("tl",), measurer="tl.measure", holds_metadata=True)
SHARD_INDEX = Format("shards", signature=rb'(?:\xef\xbb\xbf)?\s*\{\s*"')

FORMATS = (
    TL,
    Format(
        "npy",
        ("npy",),
        signature=b"\x93NUMPY",
        reader="npy.describe",
        writer="npy.plan",
        measurer="npy.measure",
    ),
    Format(
        "t7",
        ("t7",),
        signature=rb"(?:\0{4}|(?:\x01\0{3}|\0{3}\x01).{8}|(?:\x05\0{3}|\0{3}\x05).{4})\Z",
        resembles=_resembles_t7,
        reader="t7.describe",
    ),
    Format(
        "safetensors",
        ("safetensors",),
        signature=rb"....\0{4}\s*\{",
        resembles=_resembles_safetensors,
        reader="safetensors.describe",
        writer="safetensors.plan",
        holds_metadata=True,
    ),
    Format(
        "npz",
        ("npz",),
        signature=b"PK\3\4|PK\5\6",
        reader="zipped.describe",
        writer="npz.plan",
        compression="deflate",
    ),
    Format(
        "pt",
        ("pt", "pth"),
        signature=rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8|L119547037146038801333356",
        reader="pt.describe_legacy",
        writer="pt_writer.plan",
        converter="pt_objects.as_record",
    ),
    SHARD_INDEX,
    Format("csv", ("csv",)),  # which only read_csv reads
)

_BY_SUFFIX = {suffix: row for row in FORMATS for suffix in row.suffixes}
_WRITTEN = [row for row in FORMATS if row is TL or row.writer]

# The tools that look for such names take them for PyTorch's, though the names do not say so.
PYTORCH_ENDINGS = (".ckpt", ".bin", ".pth.tar", ".pt.tar")


def names_of(classes: Classes) -> frozenset[str]:
    """As a Record's ``type_name`` spells them."""
    if classes is None:
        return frozenset()
    listed: list[Any] = [None] if isinstance(classes, str | type) else list(classes)
    if not all(isinstance(c, str | type) for c in listed):
        raise TypeError(f"classes takes a list of classes or dotted names, not {classes!r}")
    return frozenset(
        c if isinstance(c, str) else f"{c.__module__}.{c.__qualname__}" for c in listed
    )


def for_writing(path: str | None, name: str | None, *, needs_tl: bool = False) -> Format:
    """The format that is named, or else the one that the path's suffix names, or else .tl.

    ``needs_tl`` says that the caller uses what only .tl has, which settles a name such as .ckpt.
    """
    if name is not None:
        if (named := _BY_SUFFIX.get(str(name))) and named in _WRITTEN:
            return named
        choices = ", ".join(repr(row.name) for row in _WRITTEN)
        raise ValueError(f"save: format is one of {choices}, not {name!r}")
    lowered = (path or "").lower()
    if lowered.endswith(PYTORCH_ENDINGS) and not needs_tl:
        return _BY_SUFFIX["pt"]
    _, dot, suffix = lowered.rpartition(".")
    format = _BY_SUFFIX.get(suffix, TL) if dot else TL
    if format is not TL and not format.writer:
        raise ValueError(
            f"save: {path} names a format that tensorlib does not write. "
            "Use the suffix .tl, or pass format='tl'"
        )
    return format
