"""Which format a file has, by its first bytes; or what it is instead."""

import re

from ..._core import MAGIC, FormatError
from .table import FORMATS, TL, Format

_SHORTEST_FILE = 24  # that is sure to have all of its signature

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


def identify(head: bytes, name: str) -> Format:
    if not head:
        raise FormatError("the file is empty")
    if MAGIC.startswith(head[: len(MAGIC)]):
        return TL
    for format in FORMATS:
        if format.signature and re.match(format.signature, head, re.DOTALL):
            return format
    for format in FORMATS:
        if format.resembles and format.resembles(head, name):
            return format
    raise FormatError(_diagnose(head))


def starts_another(head: bytes, first: bytes) -> bool:
    """Whether ``head`` starts an object of the same format as the one that ``first`` started."""
    signature = identify(first, "").signature or re.escape(MAGIC)
    return re.match(signature, head, re.DOTALL) is not None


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
