"""The file formats: which one a file has, and which one a name asks for."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from ..._core import MAGIC, FormatError
from . import tl
from .base import Format

# Their modules, in the order in which signatures are tried. They are imported on first use, since
# importing all would take the package past its limit in docs/benchmarks.md.
NAMES = ("tl", "npy", "t7", "safetensors", "npz", "pt", "plain_pickle")

# The tools that look for such names take them for PyTorch's, though the names do not say so.
_PYTORCH_ENDINGS = (".ckpt", ".bin", ".pth.tar", ".pt.tar")

_SHORTEST_FILE = 24  # that is sure to have all of its signature

_OTHER_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data. Run 'git lfs pull'"),
    ((b"<!doctype", b"<html", b"<head", b"<body"), "an HTML page, perhaps from a failed download"),
    (b"<?xml", "an XML document, perhaps the error reply to a download"),
    (b"\x89hdf", "an HDF5 file"),
    (b"gguf", "a GGUF file"),
    (b"\x1f\x8b", "compressed with gzip. Pass gzip.open(path)"),
    ((b"././@paxheader", b"sys_info\0"), "a tar archive, as the first releases of PyTorch wrote"),
)


@cache
def _named(name: str) -> Format:
    format: Format = import_module(f".{name}", __name__).FORMAT
    return format


def _each() -> Iterator[Format]:
    return map(_named, NAMES)


def identify(head: bytes, name: str) -> Format:
    """By a file's first bytes. The error says what it is instead."""
    if not head:
        raise FormatError("the file is empty")
    if MAGIC.startswith(head):
        return tl.FORMAT
    for format in _each():
        if re.match(format.signature, head, re.DOTALL):
            return format
    for format in _each():
        if format.resembles and format.resembles(head, name):
            return format
    raise FormatError(_diagnose(head))


def starts_another(head: bytes, first: bytes) -> bool:
    """Whether ``head`` starts an object of the same format as the one that ``first`` started."""
    return re.match(identify(first, "").signature, head, re.DOTALL) is not None


def for_writing(path: str | None, name: str | None, *, needs_tl: bool = False) -> Format:
    """The format that is named, or else the one that the path's suffix names, or else .tl.

    ``needs_tl`` says that the caller uses what only .tl has, which settles a name such as .ckpt.
    """
    lowered = (path or "").lower()
    suffix = lowered.rpartition(".")[2] if "." in lowered else ""
    suffix = suffix if name is None else str(name)
    if suffix == "pth" or (name is None and lowered.endswith(_PYTORCH_ENDINGS) and not needs_tl):
        return _named("pt")
    if suffix == "tl" or (name is None and suffix not in (*NAMES, "csv")):
        return tl.FORMAT
    if suffix in NAMES and _named(suffix).write:
        return _named(suffix)
    if name is not None:
        choices = ", ".join(repr(format.name) for format in _each() if format.write)
        raise ValueError(f"save: format is one of {choices}, not {name!r}")
    raise ValueError(
        f"save: {path} names a format that tensorlib does not write. "
        "Use the suffix .tl, or pass format='tl'"
    )


def _diagnose(head: bytes) -> str:
    matching = sum(ours == theirs for ours, theirs in zip(MAGIC, head, strict=False))
    if matching == len(MAGIC) - 1:
        return "the file is damaged: one byte of its signature is wrong"
    if b"TLB" in head[:8]:
        return "the file is damaged: it was transferred or saved as text"
    if not any(head):
        return "the file is damaged: it starts with zeros, as an unfinished download may"
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for signature, description in _OTHER_SIGNATURES:
        if text.startswith(signature):
            return f"not a format that load reads: it is {description}"
    is_text = text.isascii() and min(head) >= ord("\t")
    if is_text and re.search(rb"[,;\t]", head):
        return "not a format that load reads: it is text. If it is a table, use read_csv"
    if len(head) < _SHORTEST_FILE and not is_text:
        return f"the file is cut short: it has only {len(head)} bytes"
    return f"not a .tl, NumPy, safetensors, PyTorch or Torch7 file: it starts with {head[:16]!r}"
