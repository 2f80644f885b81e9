"""The steps from a file to a tensor: opening it, finding its layout, and parsing it."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import FormatError, Tensor
from ..files import name_of
from . import encodings, faults
from .columns import pick_columns
from .faults import Fault, LineError
from .footer import find_end
from .layout import Layout, check_is_not_one_column, find_layout, names_of
from .preamble import rows_to_skip
from .sample import Sample, allows_comma_twice, declared_delimiter, take_sample
from .text import Text, open_text


class Options(NamedTuple):
    dtype: np.dtype[Any] = np.dtype(np.float64)
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    columns: list[str | int] | None = None
    max_rows: int | None = None
    missing: float | None = None


@contextmanager
def opened(file: Any, encoding: str | None, operation: str) -> Iterator[Text]:
    if isinstance(file, bytes) and b"\n" in file:
        raise TypeError(f"{operation} takes a path or a file object. Wrap bytes in io.BytesIO")
    try:
        with ExitStack() as cleanup:
            yield open_text(file, encoding, operation, cleanup)
    except FormatError as error:
        raise FormatError(f"{name_of(file)}: {error}") from None


@contextmanager
def suggesting_skip_rows(text: Text, options: Options) -> Iterator[None]:
    """Adds the way out to an error about a line that may lie above the table."""
    try:
        yield
    except LineError as error:
        count = rows_to_skip(text, *_start(text, options), error.line)
        advice = (
            f". If the table starts on line {count + 1}, pass skip_rows={count}" if count else ""
        )
        raise FormatError(f"{error}{advice}") from None


def _start(text: Text, options: Options) -> tuple[int, str | None]:
    """Where to look for the table, and its delimiter if that is known."""
    declared = declared_delimiter(text)
    start = text.start_of_line(max(options.skip_rows or 0, declared is not None))
    return start, options.delimiter or declared


def sniff(text: Text, options: Options) -> tuple[Sample, Layout]:
    start, delimiter = _start(text, options)
    sample = take_sample(text, start, delimiter, options.decimal, options.dtype.kind == "b")
    if not sample.table and any(b"b" in row.kinds for row in sample.rows):
        # true and false are the only values, whatever the dtype.
        sample = take_sample(text, start, delimiter, options.decimal, for_bool=True)
    if not sample.rows:
        where = f" after line {options.skip_rows}" if options.skip_rows else ""
        raise FormatError(f"the file is empty{where}")
    if options.decimal == delimiter == "," and not allows_comma_twice(sample.excerpt.data):
        raise ValueError("delimiter and decimal can both be ',' only if the cells are quoted")
    layout = find_layout(sample, options.header, has_titles=options.skip_rows is None)
    if delimiter is None and options.decimal is None:
        check_is_not_one_column(sample, layout)
    return sample, layout


def encoding_of(sample: Sample, layout: Layout) -> str:
    """One in which the table's names and labels read rightly, as far as the sample goes."""
    text = sample.excerpt.text
    if text.encoding is None and encodings.is_utf8(sample.excerpt.data):
        return "utf-8"
    words = [layout.header or b""]
    for row in layout.data:
        cells = zip(sample.cells(row), row.kinds, strict=False)
        words += [cell for cell, kind in cells if kind in b"t" and row.has_numbers]
    for word in words:
        encodings.check_decodes(word, text.encoding)
    if text.encoding is None and not all(word.isascii() for word in words):
        return "utf-8"
    # The table is ASCII, and so reads the same in every code page.
    return text.encoding or encodings.WESTERN


def parse(sample: Sample, layout: Layout, options: Options) -> Tensor:
    """Parses the table, and again if the rest of the text shows what its first rows could not."""
    text = sample.excerpt.text
    decimal = options.decimal or sample.decimal(layout.data[: options.max_rows])
    if options.max_rows is None:
        text.gather(math.inf)
    while True:
        layout, columns = pick_columns(sample, layout, options.columns)
        result = _core.csv_read(
            source=text.source(layout.data_start, find_end(sample, layout)),
            is_whole=text.is_whole,
            delimiter=sample.delimiter,
            decimal=decimal,
            dtype=options.dtype,
            span=(layout.first, layout.end),
            room=layout.room,
            columns=columns,
            missing=options.missing,
            max_rows=sys.maxsize if options.max_rows is None else options.max_rows,
            has_labels=sample.has_labels,
        )
        if len(result) == 3:
            tensor, first, end = result
            if (first, end) != (layout.first, layout.end):
                layout = layout._replace(first=first, end=end)
            elif text.is_whole or len(tensor) == options.max_rows:
                return tensor
            else:
                text.gather(4 * len(text))
            del tensor, result
            continue
        fault = Fault(*result).moved(layout.data_start)
        if decimal is None and (decimal := _decimal_at(sample, fault)):
            continue
        raise _explain(sample, layout, fault, options.dtype, decimal)


def _explain(
    sample: Sample, layout: Layout, fault: Fault, dtype: np.dtype[Any], decimal: str | None
) -> FormatError:
    is_first_row = any(fault.row_start == sample.excerpt.start + r.start for r in layout.data[:1])
    holds_text = any(row.kinds[fault.column :][:1] == b"t" for row in layout.data[1:2])
    names = names_of(sample, layout)
    setting = faults.Setting(dtype, decimal, names, layout.end, is_first_row, holds_text)
    return faults.explain(sample.excerpt.text, fault, setting)


def _decimal_at(sample: Sample, fault: Fault) -> str | None:
    """The decimal mark, if what stopped the parser may be the first number to have one."""
    text = sample.excerpt.text
    if fault.problem != "not a number":
        return None
    later = take_sample(text, fault.row_start, sample.delimiter, None, for_bool=False)
    if not later.rows or later.rows[0].kinds[fault.column : fault.column + 1] not in b"pcPC":
        return None
    return later.decimal(later.rows, sample.table)
