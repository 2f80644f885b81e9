"""A file's first rows, and the delimiter and decimal mark that make the most sense of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ... import _core
from ..._core import FormatError
from .faults import LineError
from .text import Text

_DELIMITERS = ",;\t| "  # on a tie the earlier wins
_FIRST_SIZE, _AMPLE_SIZE = 32 << 10, 4 << 20
_FIRST_ROWS, _MOST_ROWS = 256, 16384

# The letters of tl_csv_kind, reduced to (n)umber, (t)ext and a space for an empty cell.
_SHAPES = bytes.maketrans(b"xpcPCqb", b"nnnnntt")
_SHAPES_FOR_BOOL = bytes.maketrans(b"xpcPCqb", b"nnnnntn")


class Row(NamedTuple):
    start: int
    end: int
    kinds: bytes
    shape: bytes
    reach: int  # the number of cells up to the last that is not empty
    number_bytes: int
    is_comment: bool
    has_numbers: bool  # never so in a comment

    @property
    def pattern(self) -> bytes:
        """What the rows of a table have in common: their length, and where their text is."""
        return self.shape.replace(b" ", b"n")


class Excerpt(NamedTuple):
    """Part of the text, from the start of a row."""

    text: Text
    start: int
    data: bytes
    max_rows: int
    for_bool: bool

    @property
    def is_whole(self) -> bool:
        return self.text.is_whole and self.start + len(self.data) >= len(self.text)


class Sample:
    """An excerpt's rows under one delimiter. ``typical`` is a row of what seems the table."""

    def __init__(self, excerpt: Excerpt, delimiter: str) -> None:
        self.excerpt, self.delimiter = excerpt, delimiter
        data, shapes = excerpt.data, _SHAPES_FOR_BOOL if excerpt.for_bool else _SHAPES
        self.rows: list[Row] = []
        has_hash = b"#" in data
        for start, end, kinds, size in _core.csv_rows(
            data, delimiter, excerpt.is_whole, excerpt.max_rows
        ):
            shape = kinds.translate(shapes)
            is_comment = has_hash and shape.startswith(b"t") and _is_comment(data[start:end], shape)
            reach, has_numbers = len(shape.rstrip()), b"n" in shape and not is_comment
            self.rows.append(Row(start, end, kinds, shape, reach, size, is_comment, has_numbers))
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
        self.typical = max(self.table, key=lambda row: row.shape.count(b"n"), default=None)

    def _has_labels(self) -> bool:
        """True if the first column holds text. Rows that start with # may only be comments."""
        width = len(self.typical.shape) if self.typical else 0
        rows = (row for row in self.rows if row.has_numbers and len(row.shape) == width)
        firsts = bytes(row.kinds[0] for row in rows if self.excerpt.data[row.start] not in b"#")
        return 2 * firsts.count(b"t") >= len(firsts)

    def _settle_comments(self, typical: Row) -> None:
        """Now that the table is known, a line such as ``#1,2`` is what the parser takes it for."""
        has_hash_labels = self.has_labels and self.line(typical).startswith(b"#")
        for index, row in enumerate(self.rows):
            line = self.line(row)
            if line.lstrip().startswith(b"#") and (has_hash_labels or not row.is_comment):
                width, has_labels = typical.reach, self.has_labels
                is_skipped = _core.csv_is_skipped(line, self.delimiter, width, has_labels)
                self.rows[index] = row._replace(
                    is_comment=is_skipped, has_numbers=b"n" in row.shape and not is_skipped
                )
        self._find_table()

    def line(self, row: Row) -> bytes:
        return self.excerpt.data[row.start : row.end]

    def line_number(self, row: Row) -> int:
        return self.excerpt.text.line_at(self.excerpt.start + row.start)

    def cells(self, row: Row) -> list[bytes]:
        return _core.csv_cells(self.line(row), self.delimiter)

    def texts(self, row: Row) -> list[str]:
        """The cells as strings. A byte of an unknown code page becomes a lone surrogate."""
        return [self.excerpt.text.decode(cell, "surrogateescape") for cell in self.cells(row)]

    def touch(self, upper: Row, lower: Row) -> bool:
        """True if no blank row lies between the two."""
        return self.excerpt.data[upper.end : lower.start] in (b"\n", b"\r\n", b"\r", b"\r\r\n")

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
                raise self._doubtful_mark(row, column)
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
                        raise self._doubtful_mark(row, column)
        return "," if self.delimiter == ";" else "."

    def _doubtful_mark(self, row: Row, column: int) -> LineError:
        line = self.line_number(row)
        return LineError(
            line,
            f"line {line}, column {column + 1}: {self.texts(row)[column]!r} may have decimals or "
            "thousands. Pass decimal='.' or decimal=','",
        )


def _is_comment(line: bytes, shape: bytes) -> bool:
    """A label such as #1 beside numbers does not start one."""
    line = line.lstrip(b" \t")
    return line.startswith(b"#") and (b"n" not in shape or not line[1:2].isalnum())


def _count_numbers(rows: list[Row]) -> int:
    return b"".join(row.shape for row in rows).count(b"n")


def take_sample(
    text: Text, start: int, delimiter: str | None, decimal: str | None, for_bool: bool
) -> Sample:
    """Reads on from ``start`` until it has seen a few rows of numbers, or that there are none."""
    size, max_rows = _FIRST_SIZE, _FIRST_ROWS
    while True:
        excerpt = Excerpt(text, start, text.read(start, size), max_rows, for_bool)
        sample = _best_sample(excerpt, decimal) if delimiter is None else Sample(excerpt, delimiter)
        if _is_enough(sample):
            return sample
        if len(sample.rows) == max_rows:
            if max_rows == _MOST_ROWS:
                return sample
            max_rows *= 8
        elif excerpt.is_whole:
            return sample
        elif size > _core.CSV_MAX_ROW:
            raise FormatError(
                f"no row of numbers ends within {_core.CSV_MAX_ROW >> 20} MiB, the limit for a row"
            )
        else:
            size = min(4 * size, _core.CSV_MAX_ROW + 1)


def take_long_sample(text: Text, start: int, delimiter: str | None) -> Sample:
    """As many rows as are ever searched, even if the first few look like a table."""
    excerpt = Excerpt(text, start, text.read(start, _AMPLE_SIZE), _MOST_ROWS, False)
    return _best_sample(excerpt, None) if delimiter is None else Sample(excerpt, delimiter)


def _is_enough(sample: Sample) -> bool:
    excerpt = sample.excerpt
    if len(excerpt.data) >= _AMPLE_SIZE:
        return bool(sample.table)
    # If most of it is one unfinished row, the rest may be settings above a wide table.
    return len(sample.table) >= 3 and (
        len(sample.rows) == excerpt.max_rows or 2 * sample.rows[-1].end > len(excerpt.data)
    )


def declared_delimiter(text: Text) -> str | None:
    """The one in a first line such as ``sep=;``, which is there for Excel."""
    match = re.match(rb'(?i)"?sep=([,;:|\t ])"?[,;\t]*[\r\n]', text.read(0, 1024))
    return match[1].decode() if match else None


def allows_comma_twice(data: bytes) -> bool:
    """Commas can be both the delimiter and the decimal mark only if cells are quoted."""
    return b',"' in data or b'",' in data


def _best_sample(excerpt: Excerpt, decimal: str | None) -> Sample:
    data = excerpt.data
    delimiters = _DELIMITERS if decimal != "," or allows_comma_twice(data) else _DELIMITERS[1:]
    samples = [Sample(excerpt, each) for each in delimiters if each.encode() in data]
    if not samples or samples[0].delimiter != delimiters[0]:
        samples.insert(0, Sample(excerpt, delimiters[0]))
    tables = [sample for sample in samples if sample.typical]
    # One column looks the same under any delimiter, so the first stands for them all.
    choices = [each for each in tables if each is samples[0] or len(each.table[0].shape) > 1]
    if choices:
        return max(choices, key=_merit)
    plain = (sample for sample in samples if sample.delimiter != " ")
    return max(plain, key=lambda sample: len(sample.rows[-1].shape) if sample.rows else 0)


def _merit(sample: Sample) -> tuple[bool, bool, int]:
    first = sample.table[0]
    is_last_resort = sample.delimiter == " " and _has_spaces_within_cells(sample, first)
    return not is_last_resort, len(first.shape) > 1, sum(row.number_bytes for row in sample.table)


def _has_spaces_within_cells(sample: Sample, first: Row) -> bool:
    """Likely in a table with text, and under a header that has another delimiter instead."""
    above = sample.line(sample.rows[max(sample.rows.index(first) - 1, 0)])
    return b"t" in first.shape or (len(above.split()) == 1 and bool(re.search(rb"[,;|]", above)))
