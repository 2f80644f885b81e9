"""A file's first rows, and the delimiter and decimal mark that make the most sense of them."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ... import _core
from ..._core import FormatError
from .text import Text

_DELIMITERS = ",;\t| "  # on a tie the earlier wins
_FIRST_SIZE, _AMPLE_SIZE = 32 << 10, 4 << 20
_FIRST_ROWS, _MOST_ROWS = 256, 16384
_LONGEST_QUOTE = 60
_DOUBTFUL_MARK = "may have decimals or thousands. Pass decimal='.' or decimal=','"

# From the letters of tl_csv_kind to those of Row.types.
_TYPES = bytes.maketrans(b"xpcPCqb", b"nnnnntt")
_TYPES_FOR_BOOL = bytes.maketrans(b"xpcPCqb", b"nnnnntn")


class LineError(FormatError):
    """An error that would go away if ``line`` were skipped."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def quoted(text: str) -> str:
    return repr(text) if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]!r}..."


class Row(NamedTuple):
    start: int  # positions in the text
    end: int
    kinds: bytes  # a letter of tl_csv_kind for each cell
    types: bytes  # the same, reduced to (n)umber, (t)ext, and a space for an empty cell
    width: int  # the number of cells up to the last that is not empty
    number_bytes: int
    is_comment: bool
    has_numbers: bool  # never so in a comment

    @property
    def pattern(self) -> bytes:
        """What the rows of a table have in common: their length, and where their text is."""
        return self.types.replace(b" ", b"n")


class Sample:
    """The rows of ``data``, which is the text from ``start`` on, under one delimiter.

    ``table`` is the group of like rows with the most numbers, and ``typical`` its fullest row.
    """

    def __init__(
        self, text: Text, start: int, data: bytes, max_rows: int, for_bool: bool, delimiter: str
    ) -> None:
        self.text, self.start, self.data, self.delimiter = text, start, data, delimiter
        self.is_whole = text.is_whole and start + len(data) >= len(text)
        self.rows: list[Row] = []
        has_hash = b"#" in data
        for begin, end, kinds, size in _core.csv_rows(data, delimiter, self.is_whole, max_rows):
            types = kinds.translate(_TYPES_FOR_BOOL if for_bool else _TYPES)
            is_comment = has_hash and types.startswith(b"t") and _is_comment(data[begin:end], types)
            width, has_numbers = len(types.rstrip()), b"n" in types and not is_comment
            self.rows.append(
                Row(start + begin, start + end, kinds, types, width, size, is_comment, has_numbers)
            )
        self._find_table()
        self.has_labels = self._has_labels()
        if self.typical and has_hash:
            self._settle_comments(self.typical)

    def _find_table(self) -> None:
        groups: dict[bytes, list[Row]] = {}
        for row in self.rows:
            if row.has_numbers:
                groups.setdefault(row.pattern, []).append(row)
        self.table = max(reversed(groups.values()), key=_count_numbers, default=[])
        self.typical = max(self.table, key=lambda row: row.types.count(b"n"), default=None)

    def _has_labels(self) -> bool:
        """True if the first column holds text. Rows that start with # may only be comments."""
        width = len(self.typical.types) if self.typical else 0
        rows = (row for row in self.rows if row.has_numbers and len(row.types) == width)
        firsts = bytes(
            row.kinds[0] for row in rows if self.data[row.start - self.start] not in b"#"
        )
        return 2 * firsts.count(b"t") >= len(firsts)

    def _settle_comments(self, typical: Row) -> None:
        """Now that the table is known, a line such as ``#1,2`` is what the parser takes it for."""
        has_hash_labels = self.has_labels and self.line(typical).startswith(b"#")
        for index, row in enumerate(self.rows):
            line = self.line(row)
            if line.lstrip().startswith(b"#") and (has_hash_labels or not row.is_comment):
                width, has_labels = typical.width, self.has_labels
                is_skipped = _core.csv_is_skipped(line, self.delimiter, width, has_labels)
                self.rows[index] = row._replace(
                    is_comment=is_skipped, has_numbers=b"n" in row.types and not is_skipped
                )
        self._find_table()

    def line(self, row: Row) -> bytes:
        return self.data[row.start - self.start : row.end - self.start]

    def line_number(self, row: Row) -> int:
        return self.text.line_at(row.start)

    def cells(self, row: Row) -> list[bytes]:
        return _core.csv_cells(self.line(row), self.delimiter)

    def texts(self, row: Row) -> list[str]:
        """The cells as strings. A byte of an unknown code page becomes a lone surrogate."""
        return [self.text.decode(cell, "surrogateescape") for cell in self.cells(row)]

    def are_adjacent(self, upper: Row, lower: Row) -> bool:
        """True if no blank row lies between the two."""
        between = self.data[upper.end - self.start : lower.start - self.start]
        return between in (b"\n", b"\r\n", b"\r", b"\r\r\n")

    def decimal(self, rows: list[Row], earlier: Sequence[Row] = ()) -> str | None:
        """The decimal mark in these rows; None if they have none. ``earlier`` ones had none."""
        rows = [row for row in rows if not row.is_comment]
        kinds = b"".join(row.kinds for row in rows)
        if b"p" in kinds or b"c" in kinds:
            return "," if b"c" in kinds and kinds.count(b"c") > kinds.count(b"p") else "."
        # Every mark could also set off thousands, so only the delimiter's usual one is believed.
        usual, unusual = (b"C", b"P") if self.delimiter == ";" else (b"P", b"C")
        for row in rows:
            if (column := row.kinds.find(unusual)) >= 0:
                raise self.cell_error(row, column, _DOUBTFUL_MARK)
        if usual not in kinds:
            return None
        # Nor is that, if a column has both 2.800 and 12: decimals would be 2.8, or else 12.000.
        if self.delimiter != ",":
            whole = {
                n for row in (*earlier, *rows) for n, kind in enumerate(row.kinds) if kind in b"n"
            }
            for row in rows:
                for column, cell in enumerate(self.cells(row)):
                    if column in whole and row.kinds[column] in usual and cell.endswith(b"0"):
                        raise self.cell_error(row, column, _DOUBTFUL_MARK)
        return "," if self.delimiter == ";" else "."

    def row_error(self, row: Row, problem: str) -> LineError:
        line = self.line_number(row)
        return LineError(line, f"line {line} {problem}")

    def cell_error(self, row: Row, column: int, problem: str) -> LineError:
        line, cell = self.line_number(row), quoted(self.texts(row)[column])
        return LineError(line, f"line {line}, column {column + 1}: {cell} {problem}")


def _is_comment(line: bytes, types: bytes) -> bool:
    """A label such as #1 beside numbers does not start one."""
    line = line.lstrip(b" \t")
    return line.startswith(b"#") and (b"n" not in types or not line[1:2].isalnum())


def _count_numbers(rows: list[Row]) -> int:
    return b"".join(row.types for row in rows).count(b"n")


def take_sample(
    text: Text, start: int, delimiter: str | None, decimal: str | None, for_bool: bool
) -> Sample:
    """Reads on from ``start`` until it has seen a few rows of numbers, or that there are none."""
    size, max_rows = _FIRST_SIZE, _FIRST_ROWS
    while True:
        sample = _best_sample(text, start, size, max_rows, delimiter, decimal, for_bool)
        if _is_enough(sample, max_rows):
            return sample
        if len(sample.rows) == max_rows:
            if max_rows == _MOST_ROWS:
                return sample
            max_rows *= 8
        elif sample.is_whole:
            return sample
        elif size > _core.CSV_MAX_ROW:
            raise FormatError(
                f"no row of numbers ends within {_core.CSV_MAX_ROW >> 20} MiB, the limit for a row"
            )
        else:
            size = min(4 * size, _core.CSV_MAX_ROW + 1)


def take_long_sample(text: Text, start: int, delimiter: str | None) -> Sample:
    """As many rows as are ever searched, even if the first few look like a table."""
    return _best_sample(text, start, _AMPLE_SIZE, _MOST_ROWS, delimiter, None, for_bool=False)


def _is_enough(sample: Sample, max_rows: int) -> bool:
    if len(sample.data) >= _AMPLE_SIZE:
        return bool(sample.table)
    # If most of it is one unfinished row, the rest may be settings above a wide table.
    return len(sample.table) >= 3 and (
        len(sample.rows) == max_rows or 2 * (sample.rows[-1].end - sample.start) > len(sample.data)
    )


def declared_delimiter(text: Text) -> str | None:
    """The one in a first line such as ``sep=;``, which is there for Excel."""
    match = re.match(rb'(?i)"?sep=([,;:|\t ])"?[,;\t]*[\r\n]', text.read(0, 1024))
    return match[1].decode() if match else None


def allows_comma_twice(data: bytes) -> bool:
    """Commas can be both the delimiter and the decimal mark only if cells are quoted."""
    return b',"' in data or b'",' in data


def _best_sample(
    text: Text,
    start: int,
    size: int,
    max_rows: int,
    delimiter: str | None,
    decimal: str | None,
    for_bool: bool,
) -> Sample:
    """Tries each delimiter, unless one is given."""
    data = text.read(start, size)
    split_at = partial(Sample, text, start, data, max_rows, for_bool)
    if delimiter is not None:
        return split_at(delimiter)
    delimiters = _DELIMITERS if decimal != "," or allows_comma_twice(data) else _DELIMITERS[1:]
    samples = [split_at(each) for each in delimiters if each.encode() in data]
    if not samples or samples[0].delimiter != delimiters[0]:
        samples.insert(0, split_at(delimiters[0]))
    tables = [sample for sample in samples if sample.typical]
    # One column looks the same under any delimiter, so the first stands for them all.
    choices = [each for each in tables if each is samples[0] or len(each.table[0].types) > 1]
    if choices:
        return max(choices, key=_score)
    plain = (sample for sample in samples if sample.delimiter != " ")
    return max(plain, key=lambda sample: len(sample.rows[-1].types) if sample.rows else 0)


def _score(sample: Sample) -> tuple[bool, bool, int]:
    first = sample.table[0]
    is_last_resort = sample.delimiter == " " and _has_spaces_within_cells(sample, first)
    return not is_last_resort, len(first.types) > 1, sum(row.number_bytes for row in sample.table)


def _has_spaces_within_cells(sample: Sample, first: Row) -> bool:
    """Likely in a table with text, and under a header that has another delimiter instead."""
    above = sample.line(sample.rows[max(sample.rows.index(first) - 1, 0)])
    return b"t" in first.types or (len(above.split()) == 1 and bool(re.search(rb"[,;|]", above)))
