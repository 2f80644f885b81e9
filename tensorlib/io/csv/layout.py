"""Tells a sample's title lines, header and data apart.

A line is passed over only if it cannot be a row of the table. One that might be a damaged row is
left to the parser to refuse, or refused here with the argument that settles it.
"""

import re
from typing import NamedTuple

from ... import _core
from ..._core import FormatError
from .header import (
    check_has_names,
    doubtful_cell,
    has_text_for_numbers,
    is_header_with_numbers,
    is_name,
    leaves_labels_unnamed,
)
from .sample import LineError, Row, Sample, quoted

# Only a list tells a row of units such as s,mV from a damaged one such as ND,nd.
_UNIT = (
    r"|-+|%|°.?|[\[(](?![-+.,\d]+.$).*[\])]|h|min|deg|rad"
    r"|[kMGcmµμun]?([msgVAWNJKlL]|Hz|Pa|mol)[²³]?(/\w{1,4})?"
)
_UNIT_SIGNS = {0xDC00 + ord(sign): sign for sign in "°µ²³"}  # as most code pages have them


class Layout(NamedTuple):
    """Where the table is. Positions are in the text, and cells are numbered within a row."""

    sample: Sample
    top: int  # of the header, or else of the data
    data_start: int
    header: bytes | None
    first: int  # cells first to end are the columns
    end: int
    room: int  # any other cell below this is empty in the sample, but need not stay so
    data: list[Row]  # without comments and empty rows

    def names(self, encoding: str | None = None) -> list[str] | None:
        """The name of each cell in a row, margins included. ``encoding`` overrides the text's."""
        if self.header is None:
            return None
        cells = _core.csv_cells(self.header, self.sample.delimiter)
        joined = b"\0".join(cell.replace(b"\0", b"") for cell in cells)
        names = joined.decode(encoding, "replace") if encoding else self.sample.text.decode(joined)
        return [_unquoted(name.strip()) for name in names.replace('""', '"').split("\0")]


def find_layout(sample: Sample, header: bool | None, has_titles: bool) -> Layout:
    """``has_titles`` is false if the sample is known to start with the header or the data."""
    rows, typical = sample.rows, sample.typical
    first_line = next((i for i, row in enumerate(rows) if not row.is_comment), 0)
    if typical is None:
        top, is_named = first_line if has_titles else 0, True
    else:
        data_index = next(i for i, row in enumerate(rows) if _is_surely_data(row, typical))
        found = _find_header(sample, data_index, typical, is_given=bool(header))
        if not has_titles:
            is_text = data_index > 0 and not rows[0].has_numbers
            is_named = is_text and has_text_for_numbers(rows[0], typical)
            top = 0 if header or (header is None and is_named) else first_line
        elif found is not None and not (header is False and rows[found].is_comment):
            top, is_named = found, True
        else:
            top, is_named = _find_first_row(sample, data_index, typical), False
            is_given_header = header and has_text_for_numbers(rows[top], typical)
            if top and header is not False and not is_given_header:
                _check_is_title(sample, rows[top - 1], rows[top])
    if header is not None:
        return _layout_from(sample, top, has_header=header, is_given=header)
    if typical and not is_named:
        is_named = is_header_with_numbers(sample, top, typical)
    elif not rows[top].is_comment:
        check_has_names(sample, rows[top])
    return _layout_from(sample, top, has_header=is_named, is_given=False)


def _is_surely_data(row: Row, typical: Row) -> bool:
    return row.has_numbers and (row.types.lstrip()[:1] == b"n" or row.pattern == typical.pattern)


def _header_line(sample: Sample, row: Row) -> bytes:
    """Without the # that np.savetxt puts before it, unless that is the first column's name."""
    line = sample.line(row)
    if not row.is_comment:
        return line
    line = line.lstrip()
    is_column = sample.delimiter != " " and line[1:2] == sample.delimiter.encode()
    return line if is_column else line.lstrip(b"#")


def _is_spaced_as_prose(sample: Sample, row: Row, data: Row) -> bool:
    """True if a space follows a delimiter in the row, as none does in the data."""
    gap = sample.delimiter.encode() + b" "
    return gap in re.sub(rb'"[^"]*"', b"q", sample.line(row)) and gap not in sample.line(data)


def _is_padded_title(sample: Sample, row: Row) -> bool:
    """True for running text that ends in a delimiter, as every line of some files does."""
    is_one_phrase = row.width == 1 or _is_spaced_as_prose(sample, row, sample.typical or row)
    is_padded = row.width < len(row.types)
    return is_padded and is_one_phrase and any(b" " in cell for cell in sample.cells(row))


def _is_spaced_as_header(sample: Sample, row: Row, below: Row) -> bool:
    """Blanks cannot show an empty cell. The spacing can still show that a row has more names."""
    line = sample.line(row)
    is_aligned = not re.search(rb"\S \S", line)
    return row.width > below.width and (
        is_aligned or line.count(b" ") == sample.line(below).count(b" ") == row.width - 1
    )


def _is_prose(sample: Sample, row: Row, below: Row) -> bool:
    """True if the row's delimiters, if it has any, may well be those of a sentence."""
    if row.is_comment or not sample.are_adjacent(row, below):
        return True
    if sample.delimiter == " ":
        return not _is_spaced_as_header(sample, row, below)
    if len(row.types) == 1:
        return b" " in sample.line(row).strip()
    return _is_spaced_as_prose(sample, row, below)


def _could_be_header(sample: Sample, index: int, typical: Row, is_given: bool) -> bool:
    row, below = sample.rows[index : index + 2]
    if b"n" in row.types or not has_text_for_numbers(row, typical):
        return False
    types = row.types
    is_prose = sample.delimiter != " " and _is_spaced_as_prose(sample, row, typical)
    if sample.delimiter == " " and sample.line(row).split()[:1] == [b"#"]:
        types = types[1:]
    elif len(types) == len(typical.types) - 1 and not (row.is_comment or is_prose):
        return leaves_labels_unnamed(sample, len(types), is_given) or _fits(types, typical)
    is_apart = row.width > typical.width and not sample.are_adjacent(row, below)
    return _fits(types, typical) and not (is_apart and _is_padded_title(sample, row))


def _fits(types: bytes, typical: Row) -> bool:
    """True if a row has about the table's width, and is more than a title in its first cells."""
    width = len(types.rstrip())
    is_title = types.count(b"t") == 1 and width < typical.width
    return width <= len(typical.types) and len(types) >= typical.width and not is_title


def _header_among_comments(sample: Sample, fitting: list[int], typical: Row) -> int | None:
    """The one comment that must be the header. A remark can have as many cells as a header."""
    rows = sample.rows
    fitting = [i for i in fitting if _lists_names(sample, rows[i])]
    if sample.delimiter != " " and len(typical.types) > 1:
        plain = [i for i in fitting if not _is_spaced_as_prose(sample, rows[i], typical)]
        if len(plain) == 1:
            return plain[0]
    return fitting[0] if len(fitting) == 1 and not rows[fitting[0] + 1].is_comment else None


def _lists_names(sample: Sample, comment: Row) -> bool:
    """Not so for a ruler, or for settings such as ``# date: today`` and ``# a=1,b=2``."""
    cells = sample.texts(comment)
    return any(map(is_name, cells)) and not any(re.search(r":( |$)|=", cell) for cell in cells)


def _find_header(sample: Sample, data_index: int, typical: Row, is_given: bool) -> int | None:
    """The row of names, if one lies above ``data_index``, the first row that is surely data."""
    rows = sample.rows
    fitting = {i for i in range(data_index) if _could_be_header(sample, i, typical, is_given)}
    if not fitting:
        return None
    found = max(fitting, key=lambda i: (not rows[i].is_comment, i))
    if rows[found].is_comment:
        only = _header_among_comments(sample, sorted(fitting), typical)
        if only is None and is_given and len(fitting) > 1:
            first, last = (sample.line_number(rows[i]) for i in (min(fitting), found))
            raise FormatError(
                f"line {first} and line {last} could each be the header. Pass "
                f"skip_rows={first - 1} or skip_rows={last - 1}"
            )
        return found if only is None and is_given else only
    # Of two such rows together, the lower is a row of units or of bad data.
    while (
        found - 1 in fitting
        and rows[found - 1].types.count(b"t") >= rows[found].types.count(b"t")
        and not _is_prose(sample, rows[found - 1], rows[found])
    ):
        found -= 1
    return found


def _find_first_row(sample: Sample, data_index: int, typical: Row) -> int:
    """For a table without a row of names. Rows above ``data_index`` may have gaps or damage."""
    first = data_index
    for index in reversed(range(data_index)):
        if (row := sample.rows[index]).is_comment:
            continue
        is_apart = not sample.are_adjacent(row, sample.rows[first])
        if has_text_for_numbers(row, typical):
            is_narrow = row.width < typical.width and (is_apart or len(row.types) < typical.width)
            is_wide = sample.delimiter == " " and row.width > len(typical.types)
            if is_narrow or is_wide or not row.has_numbers:
                break
        elif not row.has_numbers and (is_apart or len(row.types) < typical.width):
            break
        first = index
    return first


def _check_is_title(sample: Sample, row: Row, below: Row) -> None:
    """Refuses a line above the data that is more likely a damaged row, or a misfit header."""
    if row.is_comment:
        return
    cells = sample.texts(row)
    is_full = len(row.types) >= len(below.types) and not any(map(is_name, cells))
    if is_full or re.fullmatch(r"\W*\d[\W\deE]*|\?", "".join(cells)):
        raise doubtful_cell(sample, row, 0)
    if row.width > 1 and not row.has_numbers and not _is_prose(sample, row, below):
        line, shown = sample.line_number(row), sample.text.decode(sample.line(below))
        if row.width == len(below.types):
            raise sample.row_error(row, "heads another table than the one below")
        raise LineError(
            line,
            f"line {sample.line_number(below)}, column {min(row.width, len(below.types)) + 1}: "
            f"{quoted(shown)} has {len(below.types)} cells, but the header on line {line} has "
            f"{row.width}",
        )


def check_is_not_one_column(layout: Layout) -> None:
    """Under one name, ``1,5`` is as likely one number as two."""
    sample = layout.sample
    data = [row for row in layout.data if row.has_numbers]
    if sample.delimiter != "," or not any(len(row.types) == 2 for row in data):
        return
    first = layout.data[0]
    if not (above := sample.rows.index(first)):
        return
    name = sample.rows[above - 1]
    if len(name.types) > 1 or name.is_comment or not sample.are_adjacent(name, first):
        return
    if all(re.fullmatch(rb"-?\d+(,\d+)?", sample.line(row)) for row in data):
        raise FormatError(
            f"line {sample.line_number(name)} may be a title above two columns, or the header of "
            "one column with decimal commas. Pass delimiter=',' or decimal=','"
        )


def _is_comment_or_units(sample: Sample, row: Row) -> bool:
    """True for a comment or a row of units, which may come between the header and the data."""
    if row.is_comment or row.has_numbers or len(row.types) == 1:
        return row.is_comment
    if sample.typical and not has_text_for_numbers(row, sample.typical):
        return False
    cells = sample.texts(row)
    # Dashes alone above the numbers may stand for missing values, and a label may look like a unit.
    types = sample.typical.types if sample.typical else b"n" * len(cells)
    above_numbers = [cell for cell, kind in zip(cells, types, strict=False) if kind in b"n"]
    has_units = any(cell not in ("", "-", "--", "---") for cell in above_numbers)
    return has_units and all(re.fullmatch(_UNIT, cell.translate(_UNIT_SIGNS)) for cell in cells)


def _layout_from(sample: Sample, top: int, has_header: bool, is_given: bool) -> Layout:
    """The layout of a table whose header, or else whose data, starts at row ``top``."""
    rows = sample.rows
    start = top + has_header
    while has_header and start < len(rows) and _is_comment_or_units(sample, rows[start]):
        start += 1
    for row in rows[:start]:
        if b"q" in row.kinds and not re.fullmatch(rb"\s*#\s[^\r\n]*", sample.line(row)):
            number = sample.line_number(row)
            raise FormatError(
                f"line {number}, column {row.kinds.index(b'q') + 1}: a quote is never closed. "
                f"skip_rows={number} passes over that line"
            )
    head, data = rows[top], [row for row in rows[start:] if not row.is_comment]
    row_types = [row.types for row in data if row.has_numbers] or [row.types for row in data]
    width = max((len(types.rstrip()) for types in row_types), default=0)
    if not has_header:
        room = len(head.types)
        return Layout(sample, head.start, head.start, None, 0, max(min(width, room), 1), room, data)

    line, types = _header_line(sample, head), head.types
    if head.is_comment:
        types = b"".join(b"t" if cell else b" " for cell in _core.csv_cells(line, sample.delimiter))
    elif leaves_labels_unnamed(sample, len(types), is_given):
        line, types = b'""' + sample.delimiter.encode() + line, b" " + types
    end = max(len(types.rstrip()), min(width, len(types)), 1)
    first = min(_indent(each) for each in (types, *row_types))
    # Empty rows below the header and its units belong to the table, unless it may be a title.
    data_start = max(row.end for row in rows[top:start] if row is head or not row.is_comment)
    if data and _is_padded_title(sample, head):
        data_start = data[0].start
    return Layout(sample, head.start, data_start, line, min(first, end - 1), end, len(types), data)


def _indent(types: bytes) -> int:
    return len(types) - len(types.lstrip())


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == "'" else name
