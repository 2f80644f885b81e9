"""Which format a file has, by its first bytes, or is to get, by its name.

The modules of other formats are imported on first use, to keep ``import tensorlib`` quick.
"""

import re
from typing import TYPE_CHECKING, Any

from .._core import MAGIC, FormatError
from ..io.plans import Plan
from ..io.sources import Source
from ..io.urls import Url

if TYPE_CHECKING:
    from ..io.described import Described

NPY_MAGIC = b"\x93NUMPY"

_WRITTEN = ("tl", "npy", "npz", "safetensors", "pt")
_ONLY_READ = ("csv", "t7")
_SHORTEST_FILE = 24  # that is sure to have all of its signature

# The first that matches wins. Neither safetensors nor Torch7 has a signature.
_PATTERNS = (
    ("npy", NPY_MAGIC),
    ("t7", rb"(?:\0{4}|(?:\x01\0{3}|\0{3}\x01).{8}|(?:\x05\0{3}|\0{3}\x05).{4})\Z"),
    ("safetensors", rb"....\0{4}\s*\{"),
    ("zip", b"PK\3\4|PK\5\6"),
    ("pt", rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8|L119547037146038801333356"),
    ("t7", b"[\3\4\7\10]\0{3}\1\0{3}|[\2\6]\0{3}...\0|\0{3}[\3\4\7\10]\0{3}\1|\0{3}[\2\6]\0"),
    ("t7", rb"4\n1\n\d+\n[A-Za-z]"),
    ("shards", rb'(?:\xef\xbb\xbf)?\s*\{\s*"'),
    ("safetensors", rb'(?![ -~\s]{8}).{8}\{"'),  # with an impossible length
)

# Torch7's text mode looks like a column of numbers, so the name has a say.
_T7_AS_TEXT = rb"[3478]\n1\n\d+\n|0\n\Z|[15]\n\S+\n\Z|[26]\n\d+\n"
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")

_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data. Run 'git lfs pull'"),
    ((b"<!doctype", b"<html", b"<head", b"<body"), "an HTML page, perhaps from a failed download"),
    (b"<?xml", "an XML document, perhaps the error reply to a download"),
    (b"\x89hdf", "an HDF5 file"),
    (b"gguf", "a GGUF file"),
    (b"\x1f\x8b", "compressed with gzip. Pass gzip.open(path)"),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a pickle, and not from torch.save"),
    ((b"././@paxheader", b"sys_info\0"), "a tar archive, as the first releases of PyTorch wrote"),
)


def for_writing(path: str | None, format: str | None) -> str:
    if format is None:
        _, dot, suffix = (path or "").lower().rpartition(".")
        if dot and suffix in _ONLY_READ:
            raise ValueError(
                f"save: {path} names a format that tensorlib does not write. "
                "Use the suffix .tl, or pass format='tl'"
            )
        format = suffix if dot and suffix in (*_WRITTEN, "pth") else "tl"
    if format == "pth":
        return "pt"
    if format not in _WRITTEN:
        raise ValueError(f"save: format is one of {', '.join(map(repr, _WRITTEN))}, not {format!r}")
    return format


def plan(format: str, tree: Any, compression: object, metadata: dict[str, str] | None) -> Plan:
    """How to write a normalized tree in a format other than .tl."""
    if metadata and not holds_metadata(format):
        raise ValueError(f"save: .{format} files hold no metadata. .tl and .safetensors files do")
    if compression is not None and (format, compression) != ("npz", "deflate"):
        choices = "None or 'deflate'" if format == "npz" else "None"
        raise ValueError(f"save: compression for .{format} is {choices}, not {compression!r}")
    if format == "npy":
        from . import npy

        return npy.plan(tree)
    if format == "npz":
        from . import npz

        return npz.plan(tree, deflates=compression is not None)
    if format == "safetensors":
        from . import safetensors

        return safetensors.plan(tree, metadata=metadata)
    from . import pt_writer

    return pt_writer.plan(tree)


def holds_metadata(format: str) -> bool:
    return format in ("tl", "safetensors")


def identify(head: bytes, name: str) -> str:
    """Gives "tl", or what ``describe`` takes. For any other file, says what it is instead."""
    if not head:
        raise FormatError("the file is empty")
    if MAGIC.startswith(head[: len(MAGIC)]):
        return "tl"
    for format, pattern in _PATTERNS:
        if re.match(pattern, head, re.DOTALL):
            return format
    if re.match(_T7_AS_TEXT, head) and not name.lower().endswith(TEXT_SUFFIXES):
        return "t7"
    if name.endswith(".safetensors") and any(head[:4]) and head[4:8] == bytes(4):
        return "safetensors"  # whose reader will say what is wrong with its header
    raise FormatError(_diagnose(head))


def describe(format: str, source: Source, path: str | Url | None, label: str = "") -> "Described":
    from ..io.stored import Medium

    medium = Medium(source, label)
    if format == "npy":
        from . import npy

        return npy.describe(medium)
    if format == "safetensors":
        from . import safetensors

        return safetensors.describe(medium)
    if format == "shards":
        from . import shards

        return shards.describe(medium, path)
    if format == "t7":
        from . import t7

        return t7.describe(medium)
    from . import npz, pt, zip_reader

    if format == "pt":
        return pt.describe_legacy(medium)
    archive = zip_reader.Archive(medium)
    return npz.describe(archive) if pt.folder_in(archive) is None else pt.describe(archive)


def _diagnose(head: bytes) -> str:
    matching = sum(ours == theirs for ours, theirs in zip(MAGIC, head, strict=False))
    if matching == len(MAGIC) - 1:
        return "the file is damaged: one byte of its signature is wrong"
    if b"TLB" in head[:8]:
        return "the file is damaged: it was transferred or saved as text"
    if not any(head):
        return "the file is damaged: it starts with zeros, as an unfinished download may"
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, description in _SIGNATURES:
        if text.startswith(signature):
            return f"not a format that load reads: it is {description}"
    is_text = text.isascii() and min(head) >= ord("\t")
    if is_text and re.search(rb"[,;\t]", head):
        return "not a format that load reads: it is text. If it is a table, use read_csv"
    if len(head) < _SHORTEST_FILE and not is_text:
        return f"the file is cut short: it has only {len(head)} bytes"
    return f"not a .tl, NumPy, safetensors, PyTorch or Torch7 file: it starts with {head[:16]!r}"
