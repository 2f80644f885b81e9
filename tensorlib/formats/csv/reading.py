"""read_csv and sniff_csv."""

import math
import numbers
import operator
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NamedTuple, SupportsIndex

import numpy as np

from ... import _core
from ..._core import FormatError, Tensor
from ...io.files import Path, Readable, name_of
from . import encodings, faults
from .columns import pick_columns
from .faults import Fault
from .layout import Layout, check_is_not_one_column, find_layout, names_of
from .sample import Sample, allows_comma_twice, declared_delimiter, take_sample
from .text import Text, open_text


class CsvLayout(NamedTuple):
    """What ``sniff_csv`` found. The first four are arguments of ``read_csv``."""

    delimiter: str
    decimal: str
    encoding: str
    skip_rows: int
    names: list[str] | None


class _Options(NamedTuple):
    dtype: np.dtype[Any] = np.dtype(np.float64)
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    columns: list[str | int] | None = None
    max_rows: int | None = None
    missing: float | None = None


def read_csv(
    file: Path | Readable | IO[str],
    *,
    dtype: Any = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: SupportsIndex | None = None,
    columns: Iterable[str | SupportsIndex] | None = None,
    max_rows: SupportsIndex | None = None,
    missing: float | None = None,
    encoding: str | None = None,
) -> Tensor:
    """Read a table of numbers, plain or gzipped, as a 2-D tensor; float64 by default.

    ``delimiter``, ``decimal``, ``header``, ``skip_rows`` (the lines above the header or data) and
    ``encoding`` are detected unless given. ``columns`` picks by name or by number from 0; the
    others may hold text. An empty cell, NA or NaN is ``missing`` if that is given; otherwise it is
    NaN, or an error in an integer dtype.

    Raises FormatError for a bad cell or row, and for a file that could be read in two ways.
    """
    if header is not None and not isinstance(header, bool | np.bool):
        raise TypeError(f"header is True, False or None, not {header!r}. See also skip_rows=")
    if delimiter is not None and not (isinstance(delimiter, str) and len(delimiter) == 1):
        raise ValueError(f"delimiter is one character, not {delimiter!r}. ' ' is any run of blanks")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is '.' or ',', not {decimal!r}")
    dtype = _core.empty(0, dtype=dtype).dtype
    options = _Options(
        dtype,
        delimiter,
        decimal,
        None if header is None else bool(header),
        _count("skip_rows", skip_rows),
        _column_list(columns),
        _count("max_rows", max_rows),
        _missing_value(missing, dtype),
    )
    with _opened(file, encoding, "read_csv") as text:
        return _parse(*_sniff(text, options), options)


def sniff_csv(file: Path | Readable | IO[str]) -> CsvLayout:
    """What ``read_csv`` detects in a file's first rows. A seekable file is left where it was."""
    with _rewinding(file), _opened(file, None, "sniff_csv") as text:
        sample, layout = _sniff(text, _Options())
        names = names_of(sample, layout)
        return CsvLayout(
            delimiter=sample.delimiter,
            decimal=sample.decimal(layout.data) or ".",
            encoding=text.encoding or encodings.guess(sample.excerpt.data),
            skip_rows=text.line_at(layout.top) - 1,
            names=names and names[layout.first : layout.end],
        )


def _count(name: str, value: SupportsIndex | None) -> int | None:
    if value is None:
        return None
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{name} is 0 or more, not {count}")
    return min(count, sys.maxsize)


def _column_list(columns: Iterable[str | SupportsIndex] | None) -> list[str | int] | None:
    if columns is None:
        return None
    if isinstance(columns, str | bytes | numbers.Integral):
        raise TypeError(f"columns takes a list of names or numbers, such as [{columns!r}]")
    given = list(columns)
    if any(isinstance(column, bool | np.bool) for column in given):
        raise TypeError("columns takes names or numbers, not a mask")
    return [str(column) if isinstance(column, str) else operator.index(column) for column in given]


def _missing_value(missing: Any, dtype: np.dtype[Any]) -> float | None:
    if missing is None:
        return None
    if isinstance(missing, str | bytes) or not hasattr(missing, "__float__"):
        raise TypeError(f"missing is the number to put in empty cells, not {missing!r}")
    if dtype.kind not in "biu":
        return float(missing)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    with suppress(ValueError, OverflowError):  # from NaN and infinity
        if (whole := int(missing)) == missing and low <= whole <= high:
            return whole
    raise ValueError(f"missing={missing!r} is not a value of {dtype}")


@contextmanager
def _opened(file: Any, encoding: str | None, operation: str) -> Iterator[Text]:
    if isinstance(file, bytes) and b"\n" in file:
        raise TypeError(f"{operation} takes a path or a file object. Wrap bytes in io.BytesIO")
    try:
        with ExitStack() as cleanup:
            yield open_text(file, encoding, operation, cleanup)
    except FormatError as error:
        raise FormatError(f"{name_of(file)}: {error}") from None


@contextmanager
def _rewinding(file: Any) -> Iterator[None]:
    with ExitStack() as cleanup:
        with suppress(AttributeError, OSError):
            if file.seekable():
                cleanup.callback(file.seek, file.tell())
        yield


def _sniff(text: Text, options: _Options) -> tuple[Sample, Layout]:
    declared = declared_delimiter(text)
    delimiter = options.delimiter or declared
    start = text.start_of_line(max(options.skip_rows or 0, declared is not None))
    sample = take_sample(text, start, delimiter, options.decimal, options.dtype.kind == "b")
    if not sample.rows:
        where = f" after line {options.skip_rows}" if options.skip_rows else ""
        raise FormatError(f"the file is empty{where}")
    if options.decimal == delimiter == "," and not allows_comma_twice(sample.excerpt.data):
        raise ValueError("delimiter and decimal can both be ',' only if the cells are quoted")
    layout = find_layout(sample, options.header, has_titles=options.skip_rows is None)
    if delimiter is None and options.decimal is None:
        check_is_not_one_column(sample, layout)
    return sample, layout


def _parse(sample: Sample, layout: Layout, options: _Options) -> Tensor:
    """Parses the table, and again if the rest of the text shows what its first rows could not."""
    text = sample.excerpt.text
    decimal = options.decimal or sample.decimal(layout.data[: options.max_rows])
    if options.max_rows is None:
        text.gather(math.inf)
    while True:
        layout, columns = pick_columns(sample, layout, options.columns)
        result = _core.csv_read(
            source=text.source(layout.data_start),
            is_whole=text.is_whole,
            delimiter=sample.delimiter,
            decimal=decimal,
            dtype=options.dtype,
            span=(layout.first, layout.end),
            room=layout.room,
            columns=columns,
            missing=options.missing,
            max_rows=sys.maxsize if options.max_rows is None else options.max_rows,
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
        problem, *positions, column = result
        fault = Fault(problem, *(layout.data_start + each for each in positions), column)
        if decimal is None and (decimal := _decimal_at(sample, fault)):
            continue
        names = names_of(sample, layout)
        setting = faults.Setting(options.dtype, decimal, names, layout.end, layout.data_start)
        raise FormatError(faults.explain(text, fault, setting))


def _decimal_at(sample: Sample, fault: Fault) -> str | None:
    """The decimal mark, if what stopped the parser may be the first number to have one."""
    text = sample.excerpt.text
    if fault.problem != "not a number":
        return None
    later = take_sample(text, fault.row_start, sample.delimiter, None, for_bool=False)
    if not later.rows or later.rows[0].kinds[fault.column : fault.column + 1] not in b"pcPC":
        return None
    return later.decimal(later.rows)
