"""read_csv and sniff_csv: they check their arguments, open the text and find its layout."""

import operator
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NamedTuple, SupportsIndex

import numpy as np

from ... import _core
from ..._core import FormatError, Tensor
from ..files import Path, Readable, name_of
from ..remote.urls import StorageOptions, located
from . import encodings
from .errors import rows_to_skip
from .layout import Layout, check_is_not_one_column, find_layout
from .parsing import Options, parse
from .sample import LineError, allows_comma_twice, declared_delimiter, take_sample
from .text import Text, open_text


class CsvLayout(NamedTuple):
    """What ``sniff_csv`` found. The first four are arguments of ``read_csv``."""

    delimiter: str
    decimal: str
    encoding: str
    skip_rows: int
    names: list[str] | None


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
    storage_options: StorageOptions = None,
) -> Tensor:
    """Read a table of numbers, plain or gzipped, as a 2-D tensor; float64 by default.

    ``delimiter``, ``decimal``, ``header`` and ``skip_rows`` (the lines above the header or data)
    are detected unless given. ``columns`` picks by name or by number from 0; the others may hold
    text. Names that are not in Unicode may need ``encoding``. An empty cell, NA or NaN is
    ``missing`` if that is given; otherwise it is NaN, or an error in an integer dtype.

    Raises FormatError for a bad cell or row, and for a file that could be read in two ways.
    """
    if header is not None and not isinstance(header, bool | np.bool):
        raise TypeError(f"header is True, False or None, not {header!r}. See also skip_rows=")
    if delimiter is not None and not (isinstance(delimiter, str) and len(delimiter) == 1):
        raise ValueError(f"delimiter is one character, not {delimiter!r}. ' ' is any run of blanks")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is '.' or ',', not {decimal!r}")
    dtype = _core.empty(0, dtype=dtype).dtype
    options = Options(
        dtype,
        delimiter,
        decimal,
        None if header is None else bool(header),
        _count("skip_rows", skip_rows),
        _column_list(columns),
        _count("max_rows", max_rows),
        _missing_value(missing, dtype),
    )
    with _opened(located(file, storage_options), encoding, options, "read_csv") as layout:
        return parse(layout, options)


def sniff_csv(
    file: Path | Readable | IO[str],
    *,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
) -> CsvLayout:
    """What ``read_csv`` detects in a file's first rows. A seekable file is left where it was.

    Raises FormatError if names or labels are not Unicode and ``encoding`` is not given.
    """
    with (
        _rewinding(file),
        _opened(located(file, storage_options), encoding, Options(), "sniff_csv") as layout,
    ):
        sample, names = layout.sample, layout.names()
        return CsvLayout(
            delimiter=sample.delimiter,
            decimal=sample.decimal(layout.data) or ".",
            encoding=_encoding_of(layout),
            skip_rows=sample.text.line_at(layout.top) - 1,
            names=names and names[layout.first : layout.end],
        )


@contextmanager
def _opened(file: Any, encoding: str | None, options: Options, operation: str) -> Iterator[Layout]:
    """Adds to each FormatError the file's name, and any skip_rows= that would get past it."""
    if isinstance(file, bytes) and b"\n" in file:
        raise TypeError(f"{operation} takes a path or a file object. Wrap bytes in io.BytesIO")
    try:
        with ExitStack() as cleanup:
            text = open_text(file, encoding, operation, cleanup)
            declared = declared_delimiter(text)
            start = text.start_of_line(max(options.skip_rows or 0, declared is not None))
            delimiter = options.delimiter or declared
            try:
                yield _sniff(text, start, delimiter, options)
            except LineError as error:
                if count := rows_to_skip(text, start, delimiter, error.line):
                    advice = f"If the table starts on line {count + 1}, pass skip_rows={count}"
                    raise FormatError(f"{error}. {advice}") from None
                raise
    except FormatError as error:
        raise FormatError(f"{name_of(file)}: {error}") from None


def _sniff(text: Text, start: int, delimiter: str | None, options: Options) -> Layout:
    sample = take_sample(text, start, delimiter, options.decimal, options.dtype.kind == "b")
    if not sample.table and any(b"b" in row.kinds for row in sample.rows):
        # true and false are the only values, whatever the dtype.
        sample = take_sample(text, start, delimiter, options.decimal, for_bool=True)
    if not sample.rows:
        where = f" after line {options.skip_rows}" if options.skip_rows else ""
        raise FormatError(f"the file is empty{where}")
    if options.decimal == delimiter == "," and not allows_comma_twice(sample.data):
        raise ValueError("delimiter and decimal can both be ',' only if the cells are quoted")
    layout = find_layout(sample, options.header, has_titles=options.skip_rows is None)
    if delimiter is None and options.decimal is None:
        check_is_not_one_column(layout)
    return layout


def _encoding_of(layout: Layout) -> str:
    """One in which the table's names and labels read rightly, as far as the sample goes."""
    sample, text = layout.sample, layout.sample.text
    if text.encoding is None and encodings.is_utf8(sample.data):
        return "utf-8"
    words = [layout.header or b""]
    for row in layout.data:
        cells = zip(sample.cells(row), row.kinds, strict=False)
        words += [cell for cell, kind in cells if kind in b"t" and row.has_numbers]
    is_ascii = "".join(text.decode(word, "strict") for word in words).isascii()
    # ASCII reads the same in every code page.
    return text.encoding or (encodings.WESTERN if is_ascii else "utf-8")


def _count(name: str, value: SupportsIndex | None) -> int | None:
    if value is None:
        return None
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{name} is 0 or more, not {count}")
    return min(count, sys.maxsize)


def _column_list(columns: Iterable[str | SupportsIndex] | None) -> list[str | int] | None:
    if columns is None:
        return None
    if isinstance(columns, str | bytes | int | np.integer):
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
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        with suppress(ValueError, OverflowError):  # from NaN and infinity
            if (whole := int(missing)) == missing and low <= whole <= high:
                return whole
    else:
        with suppress(OverflowError), np.errstate(all="ignore"):
            value = np.float64(float(missing))
            cast = value.astype(dtype)
            if np.isfinite(cast) or np.isnan(value) or cast == value:
                return float(value)
    raise ValueError(f"missing={missing!r} is not a value of {dtype}")


@contextmanager
def _rewinding(file: Any) -> Iterator[None]:
    with ExitStack() as cleanup:
        with suppress(AttributeError, OSError):
            if file.seekable():
                cleanup.callback(file.seek, file.tell())
        yield
