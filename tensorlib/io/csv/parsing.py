"""Runs the parser over a table whose layout is known."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import Tensor
from .columns import find_columns
from .errors import Fault, explain
from .footer import find_end
from .layout import Layout
from .sample import Sample, take_sample


class Options(NamedTuple):
    dtype: np.dtype[Any] = np.dtype(np.float64)
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    columns: list[str | int] | None = None
    max_rows: int | None = None
    missing: float | None = None


def parse(layout: Layout, options: Options) -> Tensor:
    """Parses the table, and again if the rest of the text shows what its first rows could not."""
    sample, text = layout.sample, layout.sample.text
    decimal = options.decimal or sample.decimal(layout.data[: options.max_rows])
    if options.max_rows is None:
        text.gather(math.inf)
    while True:
        columns = None if options.columns is None else find_columns(layout, options.columns)
        if columns:
            layout = layout._replace(end=max(layout.end, max(columns) + 1))
        result = _core.csv_read(
            source=text.source(layout.data_start, find_end(layout)),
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
        problem, *positions, column = result
        row_start, start, end = (layout.data_start + position for position in positions)
        fault = Fault(problem, row_start, start, end, column)
        if decimal is not None or not (decimal := _decimal_at(sample, fault)):
            raise explain(layout, fault, options.dtype, decimal)


def _decimal_at(sample: Sample, fault: Fault) -> str | None:
    """The decimal mark, if what stopped the parser may be the first number to have one."""
    if fault.problem != "not a number":
        return None
    later = take_sample(sample.text, fault.row_start, sample.delimiter, None, for_bool=False)
    if not later.rows or later.rows[0].kinds[fault.column : fault.column + 1] not in b"pcPC":
        return None
    return later.decimal(later.rows, sample.table)
