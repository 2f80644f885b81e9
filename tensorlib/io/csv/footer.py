"""Finds where the table ends. Empty rows, comments and closing lines of text may follow it."""

import re
from collections.abc import Iterator

from ... import _core
from .layout import Layout
from .text import Text

_BLOCK_SIZE = 4 << 10
_MOST_CLOSING_LINES = 100  # more text than this is no footer, so the parser will refuse it

# A file that was cut short may end in a part of one of these.
_VALUE_WORDS = "infinity qnan snan ind true false null none"


def find_end(layout: Layout) -> int:
    """Where the last row ends. In a text that is not yet whole, the last that is sure to be one."""
    sample, text = layout.sample, layout.sample.text
    end = len(text)
    closing_lines = _MOST_CLOSING_LINES if sample.typical else 0
    filler = b" \t\r\n" + sample.delimiter.encode()
    for start, line in _lines_upwards(text, layout.data_start, filler):
        if start + len(line) == len(text) and not text.is_whole:
            pass  # the rest of the line is yet to come
        elif re.match(rb"-?\d", line) or line.count(b'"') % 2:
            break  # a row, or the end of a quoted cell that began on an earlier line
        elif not _is_empty_or_comment(layout, line):
            if not closing_lines or not _is_closing_line(layout, line):
                break
            closing_lines -= 1
        end = start
    return end


def _lines_upwards(text: Text, top: int, filler: bytes) -> Iterator[tuple[int, bytes]]:
    """Each line and its position, from the last. Many lines of ``filler`` may come as one empty."""
    end, size = len(text), _BLOCK_SIZE
    while end > top and size <= _core.CSV_MAX_ROW:
        start = max(end - size, top)
        block = text.read(start, end - start)
        # The block's first line may have begun before it.
        cut = 0 if start == top else min(_find(block, b"\n"), _find(block, b"\r"))
        if cut == len(block):
            size *= 4
            continue
        if block[cut:].strip(filler):
            for line in reversed(block[cut:].splitlines(keepends=True)):
                end -= len(line)
                yield end, line.rstrip(b"\r\n")
        else:
            yield start + cut + (start > top), b""
        end = start + cut


def _find(block: bytes, byte: bytes) -> int:
    return found if (found := block.find(byte)) >= 0 else len(block)


def _is_empty_or_comment(layout: Layout, line: bytes) -> bool:
    """True for a comment or an empty row. In a single column, though, "" is a missing value."""
    sample = layout.sample
    if _core.csv_is_skipped(line, sample.delimiter, layout.end, sample.has_labels):
        return True
    is_missing_value = layout.end == 1 and line.strip() == b'""'
    return not is_missing_value and not any(_core.csv_cells(line, sample.delimiter))


def _is_closing_line(layout: Layout, line: bytes) -> bool:
    """True for text that cannot be taken for a row, not even for a damaged one."""
    sample = layout.sample
    if re.search(rb"[\0-\x08]", line):
        return False
    rows = _core.csv_rows(line, sample.delimiter, True, 1)
    kinds = rows[0][2] if rows else b""
    if not kinds.startswith(b"t") or kinds.strip(b"t "):
        return False
    if sample.has_labels and len(kinds) == layout.end:
        return False
    first_cell = line if sample.delimiter == " " else _core.csv_cells(line, sample.delimiter)[0]
    words = sample.text.decode(first_cell).lower().split()
    if not words or re.match(r"[-+.<>]*\d", words[0]):
        return False
    if sample.has_labels or len(kinds) >= layout.end:
        # One or two words could be a label, or stand for a missing value.
        return len({word for word in words if re.fullmatch(r"\W*[^\W\d]+\W*", word)}) >= 3
    phrase = " ".join(words)
    is_ruler = bool(re.match(r"([-`=*_~])\1\1", phrase))
    return is_ruler or any(run not in _VALUE_WORDS for run in re.findall(r"[^\W\d]{3,}", phrase))
