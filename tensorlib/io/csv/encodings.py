"""Which encoding a file has, and whether it is text at all.

A code page is never guessed. The numbers read the same in all of them, and a header is too short to
tell them apart: charset-normalizer takes "März" for Big5 and "año" for Windows-1250.
"""

import codecs
import re
from collections.abc import Iterator

from ..._core import MAGIC, FormatError

WESTERN = "cp1252"
PARSED_AS_IS = ("utf-8", "utf-8-sig", "ascii", "cp1252", "iso8859-1")  # others go by way of UTF-8

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)

_OTHER_FILES = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data. Run 'git lfs pull'"),
    ((b"<!doctype", b"<html", b"<?xml"), "HTML or XML, perhaps from a failed download"),
    ((b'{"', b'[{"'), "JSON"),
    (b"pk\x03\x04", "a zip archive, such as an .xlsx workbook. Unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an .xls workbook. Save it as CSV"),
    (b"\x1f\x8b", "compressed with gzip twice"),
    (b"bzh91ay", "compressed with bzip2. Pass bz2.open(path)"),
    (b"\xfd7zxz", "compressed with xz. Pass lzma.open(path)"),
    ((MAGIC.lower(), b"\x93numpy"), "a file of tensors. load() reads it"),
)


def choose(head: bytes, given: str | None) -> str | None:
    """None stands for UTF-8 or any code page. They differ only where the parser does not look."""
    if given is not None:
        "".encode(given)  # refuses codecs that are not for text
        return codecs.lookup(given).name
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark. json.detect_encoding goes by the first bytes alone, and so takes a log
    # that starts with a stray NUL for one long header.
    even, odd = head[0:1024:2], head[1:1024:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) // 2 and low.count(0) <= len(low) // 16:
            return encoding
    return None


def is_utf8(data: bytes) -> bool:
    """The data may stop within a character."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return True


def to_utf8(pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for string in codecs.iterdecode(pieces, encoding):
            yield string.encode(errors="replace")
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise FormatError(
            f"the text is not valid {encoding} ({reason}). encoding= names another"
        ) from None


def check_is_text(head: bytes) -> None:
    start = head[:1024].lstrip().lower()
    for signature, description in _OTHER_FILES:
        if start.startswith(signature):
            raise FormatError(f"not a CSV file: it is {description}")
    # A stray control character further down is left to the parser, which gives its line.
    suspect = start.partition(b"\n")[0] if is_utf8(start) else start
    if re.search(rb"[\0\2-\x08]", suspect):  # Hive delimits with \1
        raise FormatError(
            f"not a CSV file: it starts with {head[:16]!r}. If it is text, pass its encoding="
        )
