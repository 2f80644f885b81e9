"""Tells a sample's title lines, header and data apart.

A line is passed over only if it cannot be a row of the table. One that might be a damaged row is
left to the parser to refuse, or refused here with the argument that settles it.
"""

import re
from typing import NamedTuple

from ... import _core
from ..._core import FormatError
from .faults import LineError, quoted
from .header import (
    check_has_names,
    doubtful_cell,
    has_clash,
    is_header_with_numbers,
    is_name,
    leaves_labels_unnamed,
)
from .sample import Row, Sample

# Any other text below the header may be a damaged row, so only known units are passed over.
_UNIT = (
    r"|-+|%|°.?|[\[(](?![-+.,\d]+.$).*[\])]|h|min|deg|rad"
    r"|[kMGcmµμun]?([msgVAWNJKlL]|Hz|Pa|mol)[²³]?(/\w{1,4})?"
)
_UNIT_SIGNS = {0xDC00 + ord(sign): sign for sign in "°µ²³"}  # as most code pages have them


class Layout(NamedTuple):
    """Where the table is. Positions are in the text, and cells are numbered within a row."""

    top: int  # of the header, or else of the data
    data_start: int
    header: bytes | None
    first: int  # cells first to end are the columns
    end: int
    room: int  # any other cell below this is empty in the sample, but need not stay so
    data: list[Row]  # without comments and empty rows


def find_layout(sample: Sample, header: bool | None, has_titles: bool) -> Layout:
    """``has_titles`` is false if the sample is known to start with the header or the data."""
    rows, typical = sample.rows, sample.typical
    first_line = next((i for i, row in enumerate(rows) if not row.is_comment), 0)
    if typical is None:
        top, is_named = first_line if has_titles else 0, True
    else:
        sure = next(i for i, row in enumerate(rows) if _is_surely_data(row, typical))
        found = _find_header(sample, sure, typical, is_stated=bool(header))
        if not has_titles:
            is_named = sure > 0 and not rows[0].has_numbers and has_clash(rows[0], typical)
            top = 0 if header or (header is None and is_named) else first_line
        elif found is not None and not (header is False and rows[found].is_comment):
            top, is_named = found, True
        else:
            top, is_named = _find_first_row(sample, sure, typical), False
            if top and (header is None or (header and not has_clash(rows[top], typical))):
                _check_is_title(sample, rows[top - 1], rows[top])
    if header is not None:
        return _layout(sample, top, has_header=header, is_stated=header)
    if typical and not is_named:
        is_named = is_header_with_numbers(sample, top, typical)
    elif not rows[top].is_comment:
        check_has_names(sample, rows[top])
    return _layout(sample, top, has_header=is_named, is_stated=False)


def _is_surely_data(row: Row, typical: Row) -> bool:
    return row.has_numbers and (row.shape.lstrip()[:1] == b"n" or row.pattern == typical.pattern)


def _header_line(sample: Sample, row: Row) -> bytes:
    """Without the # that np.savetxt puts before it, unless that is the first column's name."""
    line = sample.line(row)
    if not row.is_comment:
        return line
    line = line.lstrip()
    is_column = sample.delimiter != " " and line[1:2] == sample.delimiter.encode()
    return line if is_column else line.lstrip(b"#")


def _is_punctuated(sample: Sample, row: Row, data: Row) -> bool:
    """True if a space follows a delimiter in the row, as none does in the data."""
    gap = sample.delimiter.encode() + b" "
    return gap in re.sub(rb'"[^"]*"', b"q", sample.line(row)) and gap not in sample.line(data)


def _is_padded_sentence(sample: Sample, row: Row) -> bool:
    """True for running text that ends in a delimiter, as every line of some files does."""
    is_one_phrase = row.reach == 1 or _is_punctuated(sample, row, sample.typical or row)
    is_padded = row.reach < len(row.shape)
    return is_padded and is_one_phrase and any(b" " in cell for cell in sample.cells(row))


def _is_spaced_as_header(sample: Sample, row: Row, below: Row) -> bool:
    """Blanks cannot show an empty cell. The spacing can still show that a row has more names."""
    line = sample.line(row)
    is_aligned = not re.search(rb"\S \S", line)
    return row.reach > below.reach and (
        is_aligned or line.count(b" ") == sample.line(below).count(b" ") == row.reach - 1
    )


def _is_prose(sample: Sample, row: Row, below: Row) -> bool:
    """True if the row's delimiters, if it has any, may well be those of a sentence."""
    if row.is_comment or not sample.touch(row, below):
        return True
    if sample.delimiter == " ":
        return not _is_spaced_as_header(sample, row, below)
    if len(row.shape) == 1:
        return b" " in sample.line(row).strip()
    return _is_punctuated(sample, row, below)


def _could_name(sample: Sample, index: int, typical: Row, is_stated: bool) -> bool:
    row, below = sample.rows[index : index + 2]
    if b"n" in row.shape or not has_clash(row, typical):
        return False
    shape = row.shape
    is_punctuated = sample.delimiter != " " and _is_punctuated(sample, row, typical)
    if sample.delimiter == " " and sample.line(row).split()[0] == b"#":
        shape = shape[1:]
    elif len(shape) == len(typical.shape) - 1 and not (row.is_comment or is_punctuated):
        return leaves_labels_unnamed(sample, len(shape), is_stated) or _fits(shape, typical)
    is_apart = row.reach > typical.reach and not sample.touch(row, below)
    return _fits(shape, typical) and not (is_apart and _is_padded_sentence(sample, row))


def _fits(shape: bytes, typical: Row) -> bool:
    reach = len(shape.rstrip())
    is_padded_title = shape.count(b"t") == 1 and reach < typical.reach
    return reach <= len(typical.shape) and len(shape) >= typical.reach and not is_padded_title


def _header_among_comments(sample: Sample, fitting: list[int], typical: Row) -> int | None:
    """The one comment that must be the header. A remark can have as many cells as a header."""
    rows = sample.rows
    fitting = [i for i in fitting if _lists_names(sample, rows[i])]
    if sample.delimiter != " " and len(typical.shape) > 1:
        plain = [i for i in fitting if not _is_punctuated(sample, rows[i], typical)]
        if len(plain) == 1:
            return plain[0]
    return fitting[0] if len(fitting) == 1 and not rows[fitting[0] + 1].is_comment else None


def _lists_names(sample: Sample, comment: Row) -> bool:
    """Not so for a ruler, or for settings such as ``# date: today`` and ``# a=1,b=2``."""
    cells = sample.texts(comment)
    return any(map(is_name, cells)) and not any(re.search(r":( |$)|=", cell) for cell in cells)


def _find_header(sample: Sample, sure: int, typical: Row, is_stated: bool) -> int | None:
    rows = sample.rows
    fitting = {i for i in range(sure) if _could_name(sample, i, typical, is_stated)}
    if not fitting:
        return None
    found = max(fitting, key=lambda i: (not rows[i].is_comment, i))
    if rows[found].is_comment:
        only = _header_among_comments(sample, sorted(fitting), typical)
        if only is None and is_stated and len(fitting) > 1:
            first, last = (sample.line_number(rows[i]) for i in (min(fitting), found))
            raise FormatError(
                f"line {first} and line {last} could each be the header. Pass "
                f"skip_rows={first - 1} or skip_rows={last - 1}"
            )
        return found if only is None and is_stated else only
    # Of two such rows together, the lower is a row of units or of bad data.
    while (
        found - 1 in fitting
        and rows[found - 1].shape.count(b"t") >= rows[found].shape.count(b"t")
        and not _is_prose(sample, rows[found - 1], rows[found])
    ):
        found -= 1
    return found


def _find_first_row(sample: Sample, sure: int, typical: Row) -> int:
    """For a table without a row of names. Rows above the sure one may be damaged, or have gaps."""
    first = sure
    for index in reversed(range(sure)):
        if (row := sample.rows[index]).is_comment:
            continue
        is_apart = not sample.touch(row, sample.rows[first])
        if has_clash(row, typical):
            is_narrow = row.reach < typical.reach and (is_apart or len(row.shape) < typical.reach)
            is_wide = sample.delimiter == " " and row.reach > len(typical.shape)
            if is_narrow or is_wide or not row.has_numbers:
                break
        elif not row.has_numbers and (is_apart or len(row.shape) < typical.reach):
            break
        first = index
    return first


def _check_is_title(sample: Sample, row: Row, below: Row) -> None:
    """Refuses a line above the data that is more likely a damaged row, or a misfit header."""
    if row.is_comment:
        return
    cells = sample.texts(row)
    is_full = len(row.shape) >= len(below.shape) and not any(map(is_name, cells))
    if is_full or re.fullmatch(r"\W*\d[\W\deE]*|\?", "".join(cells)):
        raise doubtful_cell(sample, row, 0)
    if row.reach > 1 and not row.has_numbers and not _is_prose(sample, row, below):
        line, shown = sample.line_number(row), sample.excerpt.text.decode(sample.line(below))
        if row.reach == len(below.shape):
            raise LineError(line, f"line {line} heads another table than the one below")
        raise LineError(
            line,
            f"line {sample.line_number(below)}, column {min(row.reach, len(below.shape)) + 1}: "
            f"{quoted(shown)} has {len(below.shape)} cells, but the header on line {line} has "
            f"{row.reach}",
        )


def check_is_not_one_column(sample: Sample, layout: Layout) -> None:
    """Under one name, ``1,5`` is as likely one number as two."""
    data = [row for row in layout.data if row.has_numbers]
    if sample.delimiter != "," or not any(len(row.shape) == 2 for row in data):
        return
    first = layout.data[0]
    if not (above := sample.rows.index(first)):
        return
    name = sample.rows[above - 1]
    if len(name.shape) > 1 or name.is_comment or not sample.touch(name, first):
        return
    if all(re.fullmatch(rb"-?\d+(,\d+)?", sample.line(row)) for row in data):
        raise FormatError(
            f"line {sample.line_number(name)} may be a title above two columns, or the header of "
            "one column with decimal commas. Pass delimiter=',' or decimal=','"
        )


def _is_note(sample: Sample, row: Row) -> bool:
    """True for a comment or a row of units, which may come between the header and the data."""
    if row.is_comment or row.has_numbers or len(row.shape) == 1:
        return row.is_comment
    if sample.typical and not has_clash(row, sample.typical):
        return False
    cells = sample.texts(row)
    # Dashes alone above the numbers may stand for missing values, and a label may look like a unit.
    shape = sample.typical.shape if sample.typical else b"n" * len(cells)
    above_numbers = [cell for cell, kind in zip(cells, shape, strict=False) if kind in b"n"]
    has_units = any(cell not in ("", "-", "--", "---") for cell in above_numbers)
    return has_units and all(re.fullmatch(_UNIT, cell.translate(_UNIT_SIGNS)) for cell in cells)


def _layout(sample: Sample, top: int, has_header: bool, is_stated: bool) -> Layout:
    rows, origin = sample.rows, sample.excerpt.start
    start = top + has_header
    while has_header and start < len(rows) and _is_note(sample, rows[start]):
        start += 1
    for row in rows[:start]:
        if b"q" in row.kinds and not re.fullmatch(rb"\s*#\s[^\r\n]*", sample.line(row)):
            number = sample.line_number(row)
            raise FormatError(
                f"line {number}, column {row.kinds.index(b'q') + 1}: a quote is never closed. "
                f"skip_rows={number} passes over that line"
            )
    head, data = rows[top], [row for row in rows[start:] if not row.is_comment]
    shapes = [row.shape for row in data if row.has_numbers] or [row.shape for row in data]
    reach = max((len(shape.rstrip()) for shape in shapes), default=0)
    if not has_header:
        room = len(head.shape)
        position = origin + head.start
        return Layout(position, position, None, 0, max(min(reach, room), 1), room, data)

    line, shape = _header_line(sample, head), head.shape
    if head.is_comment:
        shape = b"".join(b"t" if cell else b" " for cell in _core.csv_cells(line, sample.delimiter))
    elif leaves_labels_unnamed(sample, len(shape), is_stated):
        line, shape = b'""' + sample.delimiter.encode() + line, b" " + shape
    end = max(len(shape.rstrip()), min(reach, len(shape)), 1)
    first = min(_indent(each) for each in (shape, *shapes))
    # Empty rows below the header and its units belong to the table, unless it may be a title.
    data_start = max(row.end for row in rows[top:start] if row is head or not row.is_comment)
    if data and _is_padded_sentence(sample, head):
        data_start = data[0].start
    return Layout(
        origin + head.start, origin + data_start, line, min(first, end - 1), end, len(shape), data
    )


def _indent(shape: bytes) -> int:
    return len(shape) - len(shape.lstrip())


def names_of(sample: Sample, layout: Layout, encoding: str | None = None) -> list[str] | None:
    """The name of each cell in a row, margins included. ``encoding`` overrides the text's."""
    if layout.header is None:
        return None
    cells = _core.csv_cells(layout.header, sample.delimiter)
    joined = b"\0".join(cell.replace(b"\0", b"") for cell in cells)
    names = joined.decode(encoding, "replace") if encoding else sample.excerpt.text.decode(joined)
    return [_unquoted(name.strip()) for name in names.replace('""', '"').split("\0")]


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == "'" else name
