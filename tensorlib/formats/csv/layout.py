"""Tells a sample's title lines, header and data apart.

A line is passed over only if it cannot be a row of the table. One that might be a damaged row is
left to the parser to refuse, or refused here with the argument that settles it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ... import _core
from ..._core import FormatError
from .faults import quoted
from .sample import Row, Sample

_UNIT = (
    r"|-+|%|°.?|\[.*\]|\(.*\)|h|min|deg|rad|[kMGcmµμun]?([msgVAWNJKlL]|Hz|Pa|mol)[²³]?(/\w{1,4})?"
)
_YEARS = range(1800, 2200)


class Layout(NamedTuple):
    """Where the table is. Positions are in the text, and cells are numbered within a row."""

    top: int  # of the header, or else of the data
    data_start: int
    header: bytes | None
    first: int  # cells first to end are the columns
    end: int
    room: int  # any other cell below this is empty in the sample, but need not stay so
    data: list[Row]


def find_layout(sample: Sample, header: bool | None, has_titles: bool) -> Layout:
    """``has_titles`` is false if the sample is known to start with the header or the data."""
    rows, typical = sample.rows, sample.typical
    if typical is None:
        top = next((i for i, row in enumerate(rows) if not (has_titles and row.is_comment)), 0)
        if header is None:
            _check_is_name(sample, rows[top])
        return _layout(sample, top, has_header=header is not False)
    sure = next(i for i, row in enumerate(rows) if _is_surely_data(row, typical))
    found = _find_header(sample, sure, typical)
    if not has_titles:
        top, is_named = 0, sure > 0 and not rows[0].has_numbers and _has_clash(rows[0], typical)
    elif found is not None and not (header is False and rows[found].is_comment):
        top, is_named = found, True
    else:
        top, is_named = _find_first_row(sample, sure, typical), False
        if top and header is None:
            _check_is_title(sample, rows[top - 1], rows[top])
    if header is None and is_named:
        _check_is_name(sample, rows[top])
    if header is None:
        header = is_named or _is_header_with_numbers(sample, top, typical)
    return _layout(sample, top, has_header=header)


def _is_surely_data(row: Row, typical: Row) -> bool:
    return row.has_numbers and (row.shape.lstrip()[:1] == b"n" or row.pattern == typical.pattern)


def _clashes(row: Row, typical: Row) -> Iterator[int]:
    """The cells with text where the table has numbers."""
    pairs = zip(row.shape, typical.shape, strict=False) if b"t" in row.shape else ()
    return (column for column, pair in enumerate(pairs) if bytes(pair) == b"tn")


def _has_clash(row: Row, typical: Row) -> bool:
    return next(_clashes(row, typical), None) is not None


def _header_line(sample: Sample, row: Row) -> bytes:
    """Without the # that np.savetxt puts before it, unless that is the first column's name."""
    line = sample.line(row)
    is_name = sample.delimiter != " " and line[1:2] == sample.delimiter.encode()
    return line.lstrip(b"#") if row.is_comment and not is_name else line


def _is_punctuated(sample: Sample, row: Row, data: Row) -> bool:
    """True if a space follows a delimiter in the row, as none does in the data."""
    gap = sample.delimiter.encode() + b" "
    return gap in sample.line(row) and gap not in sample.line(data)


def _is_prose(sample: Sample, row: Row, below: Row) -> bool:
    """True if the row's delimiters, if it has any, may well be those of a sentence."""
    if row.is_comment or sample.delimiter == " " or not sample.touch(row, below):
        return True
    if len(row.shape) == 1:
        return b" " in sample.line(row).strip()
    return _is_punctuated(sample, row, below)


def _leaves_labels_unnamed(sample: Sample, header_shape: bytes, row: Row) -> bool:
    """As R does: each row starts with a quoted label, for which the header has no cell."""
    is_one_short = len(header_shape) == len(row.shape) - 1 > 1
    return is_one_short and sample.excerpt.data.startswith(b'"', row.start)


def _could_name(sample: Sample, row: Row, typical: Row) -> bool:
    if b"n" in row.shape or not _has_clash(row, typical):
        return False
    shape = row.shape
    if sample.delimiter == " " and sample.line(row)[:2] in (b"# ", b"#\t"):
        shape = shape[1:]
    elif _leaves_labels_unnamed(sample, shape, typical):
        return True
    reach = len(shape.rstrip())
    if reach > typical.reach and _is_punctuated(sample, row, typical):
        return False
    is_padded_title = shape.count(b"t") == 1 and reach < typical.reach
    return reach <= len(typical.shape) and len(shape) >= typical.reach and not is_padded_title


def _find_header(sample: Sample, sure: int, typical: Row) -> int | None:
    rows = sample.rows
    fitting = {i for i in range(sure) if _could_name(sample, rows[i], typical)}
    if not fitting:
        return None
    found = max(fitting, key=lambda i: (not rows[i].is_comment, i))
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
    while first and not (row := sample.rows[first - 1]).is_comment:
        is_apart = not sample.touch(row, sample.rows[first])
        if _has_clash(row, typical):
            is_narrow = row.reach < typical.reach and (is_apart or len(row.shape) < typical.reach)
            is_wide = sample.delimiter == " " and row.reach > len(typical.shape)
            if is_narrow or is_wide or not row.has_numbers:
                break
        elif not row.has_numbers and (is_apart or len(row.shape) < typical.reach):
            break
        first -= 1
    return first


def _check_is_title(sample: Sample, row: Row, below: Row) -> None:
    """Refuses a line above the data that is more likely a damaged row, or a misfit header."""
    if re.fullmatch(rb"[-+.]*\d[-+.,;|\deE \t]*", sample.line(row)):
        raise _doubtful_cell(sample, row, 0)
    if row.reach > 1 and not row.has_numbers and not _is_prose(sample, row, below):
        line, shown = sample.line_number(row), sample.excerpt.text.decode(sample.line(below))
        if row.reach == len(below.shape):
            raise FormatError(
                f"line {line} heads another table than the one below. Pass skip_rows="
            )
        raise FormatError(
            f"line {sample.line_number(below)}, column {min(row.reach, len(below.shape)) + 1}: "
            f"{quoted(shown)} has {len(below.shape)} cells, but the header on line {line} has "
            f"{row.reach}. If that is a title, pass skip_rows={line}"
        )


def check_is_not_one_column(sample: Sample, layout: Layout) -> None:
    """Under one name, ``1,5`` is as likely one number as two."""
    above = len(sample.rows) - len(layout.data) - 1
    if sample.delimiter != "," or above < 0 or not any(len(r.shape) == 2 for r in layout.data):
        return
    name, first = sample.rows[above], layout.data[0]
    if len(name.shape) > 1 or name.is_comment or not sample.touch(name, first):
        return
    if all(re.fullmatch(rb"-?\d+(,\d+)?", sample.line(row)) for row in layout.data):
        raise FormatError(
            f"line {sample.line_number(name)} may be a title above two columns, or the header of "
            "one column with decimal commas. Pass delimiter=',' or decimal=','"
        )


def _count_up(cells: list[bytes]) -> range:
    """The numbers in the cells, if they count up from 0 or from a year; otherwise none."""
    first = int(cells[0]) if cells and re.fullmatch(rb"\d{1,4}", cells[0]) else -1
    if (first == 0 or first in _YEARS) and all(c == b"%d" % n for n, c in enumerate(cells, first)):
        return range(first, first + len(cells))
    return range(0)


def _labels(sample: Sample, row: Row) -> range:
    """A row's numbers, if they stand side by side and count up."""
    numbers = row.kinds.strip(b" t")
    if numbers.strip(b"n"):
        return range(0)
    start = row.kinds.index(numbers)
    return _count_up(sample.cells(row)[start : start + len(numbers)])


def _doubtful_cell(sample: Sample, row: Row, column: int) -> FormatError:
    cell, line = sample.excerpt.text.decode(sample.cells(row)[column]), sample.line_number(row)
    return FormatError(
        f"line {line}, column {column + 1}: {quoted(cell)} is not a number. "
        f"If the line is a header, pass header=True; if it is a title, skip_rows={line}"
    )


def _check_is_name(sample: Sample, row: Row) -> None:
    """A lone cell that starts as a number does may be a damaged one."""
    if row.reach == 1 and re.match(rb"[-+]?\.?\d", sample.cells(row)[0]):
        raise _doubtful_cell(sample, row, 0)


def _doubtful_labels(sample: Sample, row: Row, sign: str) -> FormatError:
    return FormatError(
        f"line {sample.line_number(row)} {sign} but may be data. Pass header=True or header=False"
    )


def _is_header_with_numbers(sample: Sample, top: int, typical: Row) -> bool:
    row, below = sample.rows[top], sample.rows[top + 1 :]
    if not below:
        return False
    labels = _labels(sample, row)
    are_years = len(labels) >= 2 and labels[0] in _YEARS
    if clashes := list(_clashes(row, typical)):
        if len(clashes) > row.shape.count(b"n") or len(labels) >= 3 or are_years:
            return True
        raise _doubtful_cell(sample, row, clashes[0])
    if row.shape.startswith(b" ") and not any(other.shape.startswith(b" ") for other in below):
        # By default pandas writes an index without a name, and numbers both it and the columns.
        index = _count_up([sample.cells(other)[0] for other in below[:3]])
        if len(labels) == len(row.shape) - 1 or (len(index) >= 2 and index[0] == 0):
            return True
        if len(row.kinds) > 2 and not row.kinds[1:].strip(b"n") and b"n" not in below[0].kinds[1:]:
            raise _doubtful_labels(sample, row, "has no first cell, as above an index,")
        return False
    is_above_fractions = below[0].has_numbers and b"n" not in below[0].kinds
    if len(labels) >= 3 and (are_years or is_above_fractions):
        raise _doubtful_labels(sample, row, "counts up as column labels do,")
    return False


def _is_note(sample: Sample, row: Row) -> bool:
    """True for a comment or a row of units, which may come between the header and the data."""
    if row.is_comment or row.has_numbers or len(row.shape) == 1:
        return row.is_comment
    if sample.typical and not _has_clash(row, sample.typical):
        return False
    cells = [sample.excerpt.text.decode(cell) for cell in sample.cells(row)]
    # Dashes alone above the numbers may stand for missing values, and a label may look like a unit.
    shape = sample.typical.shape if sample.typical else b"n" * len(cells)
    above_numbers = [cell for cell, kind in zip(cells, shape, strict=False) if kind in b"n"]
    has_units = any(cell not in ("", "-") for cell in above_numbers)
    return has_units and all(re.fullmatch(_UNIT, cell) for cell in cells)


def _layout(sample: Sample, top: int, has_header: bool) -> Layout:
    rows, origin = sample.rows, sample.excerpt.start
    start = top + has_header
    while has_header and start < len(rows) and _is_note(sample, rows[start]):
        start += 1
    for row in rows[:start]:
        if b"q" in row.kinds:
            number = sample.line_number(row)
            raise FormatError(
                f"line {number}, column {row.kinds.index(b'q') + 1}: a quote is never closed. "
                f"skip_rows={number} passes over that line"
            )
    head, data = rows[top], rows[start:]
    reach = max((row.reach for row in data), default=0)
    if not has_header:
        room = len(head.shape)
        position = origin + head.start
        return Layout(position, position, None, 0, max(min(reach, room), 1), room, data)

    line, shape = _header_line(sample, head), head.shape
    if head.is_comment:
        shape = b"".join(b"t" if cell else b" " for cell in _core.csv_cells(line, sample.delimiter))
    if data and _leaves_labels_unnamed(sample, shape, data[0]):
        line, shape = b'""' + sample.delimiter.encode() + line, b" " + shape
    end = max(len(shape.rstrip()), min(reach, len(shape)), 1)
    first = min(_indent(each) for each in (shape, *(row.shape for row in data)))
    data_start = origin + (data[0].start if data else rows[-1].end)
    return Layout(origin + head.start, data_start, line, min(first, end - 1), end, len(shape), data)


def _indent(shape: bytes) -> int:
    return len(shape) - len(shape.lstrip())


def names_of(sample: Sample, layout: Layout) -> list[str] | None:
    """The name of each cell in a row, margins included."""
    if layout.header is None:
        return None
    cells = _core.csv_cells(layout.header, sample.delimiter)
    names = sample.excerpt.text.decode(b"\0".join(cell.replace(b"\0", b"") for cell in cells))
    return [_unquoted(name.strip()) for name in names.replace('""', '"').split("\0")]


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == "'" else name
