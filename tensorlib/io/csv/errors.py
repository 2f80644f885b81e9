"""Messages for what the parser refuses: the line, the column, the text, and the way out."""

import re
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import FormatError
from .layout import Layout, find_layout
from .sample import LineError, Row, Sample, quoted, take_long_sample, take_sample
from .text import Text

_BYTES_SHOWN = 244  # enough for more characters than a message quotes


class Fault(NamedTuple):
    """``start`` and ``end`` enclose the cell at fault, or else its row."""

    problem: str
    row_start: int
    start: int
    end: int
    column: int


def explain(layout: Layout, fault: Fault, dtype: np.dtype[Any], decimal: str | None) -> FormatError:
    text = layout.sample.text
    line = text.line_at(fault.start)
    cell = text.decode(text.read(fault.start, min(fault.end - fault.start, _BYTES_SHOWN)))
    if fault.problem == "row too long":
        return FormatError(
            f"line {line}: the row is longer than the limit of {_core.CSV_MAX_ROW >> 20} MiB, "
            "or has a quote that is never closed"
        )
    if fault.problem == "doubtful row" and cell.strip():
        return FormatError(
            f"line {line}: {quoted(cell)} may be a comment or a row. Delete the line, or put "
            "its label in quotes"
        )
    if fault.problem == "doubtful row":
        return FormatError(
            f"line {line} has only spaces, but may be a row of missing values. Delete the line, "
            "or write NA in each cell"
        )
    names = (layout.names() or [])[fault.column :]
    name = f" ({quoted(names[0])})" if names and names[0] else ""
    place = f"line {line}, column {fault.column + 1}{name}"
    # A row of another length may be sound, and those above it not part of the table.
    suspect = line - (fault.problem in ("too few cells", "too many cells"))
    return LineError(suspect, f"{place}: {_cause(layout, fault, cell, dtype, decimal)}")


def _cause(
    layout: Layout, fault: Fault, cell: str, dtype: np.dtype[Any], decimal: str | None
) -> str:
    shown = quoted(cell)
    match fault.problem:
        case "missing":
            what = shown if cell else "an empty cell"
            return f"{what} has no value in {dtype}. missing= gives it one"
        case "not whole":
            return f"{shown} is not a whole number, as {dtype} needs"
        case "not real":
            return f"{shown} is complex, which {dtype} cannot hold. Pass dtype=complex"
        case "out of range":
            return f"{shown} is out of range for {dtype}"
        case "runaway quote":
            return f"the quote that opens {shown} is never closed"
        case "too few cells":
            return (
                f"the row {shown} ends after {fault.column} of {layout.end} cells"
                + _footer_advice(fault, cell)
            )
        case "too many cells":
            return f"{shown} lies beyond the table, whose rows have {layout.end} cells"
    return f"{shown} is not a number" + _advice(layout, fault, cell, decimal)


def _advice(layout: Layout, fault: Fault, cell: str, decimal: str | None) -> str:
    other = "." if decimal == "," else ","
    if re.fullmatch(rf"[-+]?\d*[{other}]\d+([eE][-+]?\d+)?", cell):
        return f" with the decimal mark {decimal!r}. decimal={other!r} changes that"
    if not layout.data or fault.row_start != layout.data[0].start:
        return _footer_advice(fault, cell)
    if any(row.kinds[fault.column :][:1] == b"t" for row in layout.data[1:2]):
        return (
            ". The column holds text, and a tensor only numbers. Leave it out of columns=; "
            "the csv module reads labels, and numpy.unique(return_inverse=True) numbers them"
        )
    return ". columns= leaves a column of text out"


def _footer_advice(fault: Fault, cell: str) -> str:
    is_row_start = fault.column == 0 or fault.start == fault.row_start
    starts_with_word = is_row_start and re.match(r"[^\W\d]{3}", cell)
    return ". max_rows= stops before a footer" if starts_with_word else ""


def rows_to_skip(text: Text, start: int, delimiter: str | None, bad_line: int) -> int | None:
    """The lines above what seems the table, if skipping them would get past ``bad_line``.

    Settings that hold numbers look like damaged rows, so this is only ever a suggestion.
    """
    sample = take_long_sample(text, start, delimiter)
    rows = [row for row in sample.rows if not row.is_comment]
    runs = [list(run) for _, run in groupby(rows, key=lambda row: row.pattern)]
    runs = [run for run in runs if any(row.has_numbers for row in run)]
    if not runs:
        return None
    table = max(reversed(runs), key=lambda run: (len(run) > 1, b"t" not in run[0].types))
    first_line = sample.line_number(table[0])
    above = rows[: rows.index(table[0])]
    if not above or bad_line >= first_line:
        return None
    top = _header_above(sample, above, table[0])
    if top is not None and top >= bad_line:
        return top - 1
    # Rows like the table's on both sides of a bad one: that is damage.
    patterns = [row.pattern for row in above if row.has_numbers]
    is_damage = 2 * patterns.count(table[0].pattern) > len(patterns)
    return None if is_damage else first_line - 1


def _header_above(sample: Sample, above: list[Row], first: Row) -> int | None:
    """The line of the header that is found by starting below the last row with numbers."""
    text = sample.text
    start = next((row.end for row in reversed(above) if row.has_numbers), sample.start)
    with suppress(FormatError):
        rest = take_sample(text, start, sample.delimiter, None, False)
        layout = find_layout(rest, None, has_titles=True)
        if layout.header is not None and layout.top < first.start:
            return text.line_at(layout.top)
    return None
