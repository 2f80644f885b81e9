"""Whether the table's first row is a header or data. If it could be either, the caller must say."""

import re
from collections.abc import Iterator
from itertools import pairwise

from .sample import LineError, Row, Sample

# A name starts with a letter, has a word after its digits, or is a date. ?, <LOD and 5kg are not.
_NAME = re.compile(
    r"(?![<>≤≥])[\W_]*([^\W\d_]|[\udc80-\udcff])|\d+(_| [^\W\d]{3})[^\W\d]"
    r"|\d{4}[-/Q]\d|\d+/\d+/\d"
)
# id,2019,2020 is a header and 2019,2020 may be one, but 5000,5001 is data.
_YEARS = range(1800, 2200)


def text_columns(row: Row, typical: Row) -> Iterator[int]:
    """The cells with text where the table has numbers."""
    pairs = zip(row.types, typical.types, strict=False) if b"t" in row.types else ()
    return (column for column, pair in enumerate(pairs) if bytes(pair) == b"tn")


def has_text_for_numbers(row: Row, typical: Row) -> bool:
    return next(text_columns(row, typical), None) is not None


def is_name(cell: str) -> bool:
    return bool(_NAME.match(cell)) and cell.lower() not in ("true", "false")


def doubtful_cell(sample: Sample, row: Row, column: int) -> LineError:
    advice = "If the line is a header, pass header=True"
    return sample.cell_error(row, column, f"is not a number. {advice}")


def check_has_names(sample: Sample, row: Row) -> None:
    """Refuses a row of text that is as likely to be data: ``?,?``, ``ND,ND`` or ``ND,<0.1``."""
    columns = list(text_columns(row, sample.typical) if sample.typical else range(row.width))
    every_cell = sample.texts(row)
    cells = [every_cell[column] for column in columns]
    names = set(filter(is_name, cells))
    others = [cell for cell in cells if cell and cell not in names]
    stand_ins = sum(cell[0] in "?<>≤≥" for cell in set(others)) + len(others) - len(set(others))
    if cells and (
        len(names) <= row.types.count(b"n") + stand_ins or len(set(cells)) == 1 < len(cells)
    ):
        raise doubtful_cell(sample, row, columns[0])


def _whole_numbers(cells: list[bytes]) -> list[int]:
    """Their values, if all are written as the number of a row or a column would be."""
    are_plain = all(re.fullmatch(rb"0|[1-9]\d{0,17}", cell) for cell in cells)
    return list(map(int, cells)) if are_plain else []


def _counts_up(numbers: list[int]) -> bool:
    return all(second == first + 1 for first, second in pairwise(numbers))


def leaves_labels_unnamed(sample: Sample, cell_count: int, is_given: bool) -> bool:
    """As R does: each row starts with a label, for which the header has no cell.

    ``is_given`` says that the caller passed header=True.
    """
    rows = sample.table
    if not rows or not max(row.width for row in rows) - 1 == cell_count > 1:
        return False
    if sample.line(rows[0]).startswith(b'"'):
        return True
    labels = [sample.cells(row)[0] for row in rows]
    numbers = _whole_numbers(labels)
    if len(set(labels)) < len(labels) or not numbers:
        return len(set(labels)) == len(labels) and rows[0].types.startswith(b"t")
    # A subset of a data frame keeps its rows' numbers. Elsewhere they are too like other data.
    if is_given or sample.delimiter == "\t":
        return True
    return numbers[:2] == [1, 2] and _counts_up(numbers)


def _number_columns(row: Row) -> range:
    """The cells with unmarked numbers, if they stand side by side and there are no others."""
    numbers = row.kinds.strip(b" tb")
    start = row.kinds.index(numbers)
    return range(0) if numbers.strip(b"n") else range(start, start + len(numbers))


def _are_fractions(rows: list[Row], columns: range) -> bool:
    kinds = b"".join(row.kinds[columns.start : columns.stop] for row in rows)
    return b"n" not in kinds and bool(kinds.strip(b" xtb"))


def _doubtful_labels(sample: Sample, row: Row, sign: str) -> LineError:
    return sample.row_error(row, f"{sign} but may be data. Pass header=True or header=False")


def is_header_with_numbers(sample: Sample, top: int, typical: Row) -> bool:
    """Whether row ``top``, which has numbers, names the columns. Raises if that is in doubt."""
    row = sample.rows[top]
    below = [other for other in sample.rows[top + 1 :] if other.has_numbers]
    columns = _number_columns(row)
    numbers = _whole_numbers(sample.cells(row)[columns.start : columns.stop]) if columns else []
    are_years = len(numbers) >= 2 and numbers[0] in _YEARS and _counts_up(numbers)
    are_numbered = numbers[:1] == [0] and _counts_up(numbers)
    if has_text_for_numbers(row, typical):
        has_labels = are_years or (are_numbered and len(numbers) >= 3)
        if not (has_labels and any(map(is_name, sample.texts(row)))):
            check_has_names(sample, row)
        return True
    if below and row.types[:1] == b" " and all(other.types[:1] != b" " for other in below):
        # By default pandas writes an index without a name, and numbers both it and the columns.
        index = _whole_numbers([sample.cells(other)[0] for other in below[:3]])
        fills_row = len(numbers) == len(row.types) - 1
        if (fills_row and (are_numbered or are_years)) or index in ([0, 1], [0, 1, 2]):
            return True
        if fills_row and len(numbers) > 1 and _are_fractions(below[:1], columns):
            raise _doubtful_labels(sample, row, "has no first cell, as above an index,")
    # A 0 before a label, as in 0,cat, is far more often an index than the name of a column.
    if are_numbered and len(numbers) == 1 and row.width > columns.stop:
        are_numbered = _are_fractions(below, columns)
    ascend = len(numbers) >= 3 and all(first < second for first, second in pairwise(numbers))
    if are_numbered or are_years or (ascend and len(below) >= 3 and _are_fractions(below, columns)):
        raise _doubtful_labels(sample, row, "counts up as column labels do,")
    if _is_quoted_unlike(sample, row, below):
        raise _doubtful_labels(sample, row, "is in quotes, as R writes names,")
    return False


def _is_quoted_unlike(sample: Sample, row: Row, below: list[Row]) -> bool:
    """True if its last number has quotes that it does not need, and those below it have none."""
    if not below or not row.types.endswith(b"n") or not sample.line(row).endswith(b'"'):
        return False
    needs_quotes = sample.delimiter.encode() in sample.cells(row)[-1]
    return not needs_quotes and not any(sample.line(other).endswith(b'"') for other in below)
