"""read_csv and sniff_csv. The rest of the package is imported on first use."""

import operator
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NamedTuple, SupportsIndex

import numpy as np

from ... import _core
from ..._core import Tensor
from ..files import Path, Readable
from ..remote.urls import StorageOptions, located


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
    from . import parsing

    if header is not None and not isinstance(header, bool | np.bool):
        raise TypeError(f"header is True, False or None, not {header!r}. See also skip_rows=")
    if delimiter is not None and not (isinstance(delimiter, str) and len(delimiter) == 1):
        raise ValueError(f"delimiter is one character, not {delimiter!r}. ' ' is any run of blanks")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is '.' or ',', not {decimal!r}")
    dtype = _core.empty(0, dtype=dtype).dtype
    options = parsing.Options(
        dtype,
        delimiter,
        decimal,
        None if header is None else bool(header),
        _count("skip_rows", skip_rows),
        _column_list(columns),
        _count("max_rows", max_rows),
        _missing_value(missing, dtype),
    )
    with (
        parsing.opened(located(file, storage_options), encoding, "read_csv") as text,
        parsing.suggesting_skip_rows(text, options),
    ):
        return parsing.parse(*parsing.sniff(text, options), options)


def sniff_csv(
    file: Path | Readable | IO[str],
    *,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
) -> CsvLayout:
    """What ``read_csv`` detects in a file's first rows. A seekable file is left where it was.

    Raises FormatError if names or labels are not Unicode and ``encoding`` is not given.
    """
    from . import parsing
    from .layout import names_of

    options = parsing.Options()
    with (
        _rewinding(file),
        parsing.opened(located(file, storage_options), encoding, "sniff_csv") as text,
        parsing.suggesting_skip_rows(text, options),
    ):
        sample, layout = parsing.sniff(text, options)
        names = names_of(sample, layout)
        return CsvLayout(
            delimiter=sample.delimiter,
            decimal=sample.decimal(layout.data) or ".",
            encoding=parsing.encoding_of(sample, layout),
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
