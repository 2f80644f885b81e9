"""Finds the ``skip_rows=`` to suggest when a line above the table was taken for part of it.

Settings that hold numbers look like damaged rows, so they are never passed over unasked.
"""

from contextlib import suppress
from itertools import groupby

from ..._core import FormatError
from .layout import find_layout
from .sample import Row, Sample, take_long_sample, take_sample
from .text import Text


def rows_to_skip(text: Text, start: int, delimiter: str | None, bad_line: int) -> int | None:
    """The lines above what seems the table, if skipping them would get past ``bad_line``."""
    sample = take_long_sample(text, start, delimiter)
    rows = [row for row in sample.rows if not row.is_comment]
    runs = [list(run) for _, run in groupby(rows, key=lambda row: row.pattern)]
    runs = [run for run in runs if any(row.has_numbers for row in run)]
    if not runs:
        return None
    table = max(reversed(runs), key=lambda run: (len(run) > 1, b"t" not in run[0].shape))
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
    text = sample.excerpt.text
    start = next((row.end for row in reversed(above) if row.has_numbers), 0)
    with suppress(FormatError):
        rest = take_sample(text, sample.excerpt.start + start, sample.delimiter, None, False)
        layout = find_layout(rest, None, has_titles=True)
        if layout.header is not None and layout.top < sample.excerpt.start + first.start:
            return text.line_at(layout.top)
    return None
