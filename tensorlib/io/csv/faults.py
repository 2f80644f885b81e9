"""Words for what the parser refuses: the line, the column, the text, and the way out."""

import re
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._core import FormatError
from .text import Text

_SHOWN = 60


class LineError(FormatError):
    """An error that would go away if ``line`` were skipped."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Fault(NamedTuple):
    """``start`` and ``end`` enclose the cell at fault, or else its row."""

    problem: str
    row_start: int
    start: int
    end: int
    column: int

    def moved(self, offset: int) -> "Fault":
        return self._replace(
            row_start=self.row_start + offset, start=self.start + offset, end=self.end + offset
        )


class Setting(NamedTuple):
    """What the parser had been told."""

    dtype: np.dtype[Any]
    decimal: str | None
    names: list[str] | None
    width: int
    is_first_row: bool
    holds_text: bool  # the column at fault does, in the next row too


def quoted(text: str) -> str:
    return repr(text) if len(text) <= _SHOWN else f"{text[:_SHOWN]!r}..."


def _culprit(text: Text, fault: Fault) -> str:
    return text.decode(text.read(fault.start, min(fault.end - fault.start, 4 * _SHOWN + 4)))


def explain(text: Text, fault: Fault, setting: Setting) -> FormatError:
    line, culprit = text.line_at(fault.start), _culprit(text, fault)
    if fault.problem == "row too long":
        return FormatError(
            f"line {line}: the row is longer than the limit of {_core.CSV_MAX_ROW >> 20} MiB, "
            "or has a quote that is never closed"
        )
    if fault.problem == "doubtful row" and culprit.strip():
        return FormatError(
            f"line {line}: {quoted(culprit)} may be a comment or a row. Delete the line, or put "
            "its label in quotes"
        )
    if fault.problem == "doubtful row":
        return FormatError(
            f"line {line} has only spaces, but may be a row of missing values. Delete the line, "
            "or write NA in each cell"
        )
    names = (setting.names or [])[fault.column :]
    name = f" ({quoted(names[0])})" if names and names[0] else ""
    place = f"line {line}, column {fault.column + 1}{name}"
    # A row of another length may be sound, and those above it not part of the table.
    suspect = line - (fault.problem in ("too few cells", "too many cells"))
    return LineError(suspect, f"{place}: {_cause(fault, culprit, setting)}")


def _cause(fault: Fault, culprit: str, setting: Setting) -> str:
    shown, dtype = quoted(culprit), setting.dtype
    match fault.problem:
        case "missing":
            what = shown if culprit else "an empty cell"
            return f"{what} has no value in {dtype}. missing= gives it one"
        case "not whole":
            return f"{shown} is not a whole number, as {dtype} needs"
        case "not real":
            return f"{shown} is complex, which {dtype} cannot hold. Pass dtype=complex"
        case "out of range":
            return f"{shown} is out of range for {dtype}"
        case "runaway quote":
            return f"the quote that opens {shown} is never closed"
        case "too few cells":
            return (
                f"the row {shown} ends after {fault.column} of {setting.width} cells"
                + _footer_advice(fault, culprit)
            )
        case "too many cells":
            return f"{shown} lies beyond the table, whose rows have {setting.width} cells"
    return f"{shown} is not a number" + _advice(fault, culprit, setting)


def _advice(fault: Fault, culprit: str, setting: Setting) -> str:
    other = "." if setting.decimal == "," else ","
    if re.fullmatch(rf"[-+]?\d*[{other}]\d+([eE][-+]?\d+)?", culprit):
        return f" with the decimal mark {setting.decimal!r}. decimal={other!r} changes that"
    if setting.is_first_row and setting.holds_text:
        return (
            ". The column holds text, and a tensor only numbers. Leave it out of columns=; "
            "the csv module reads labels, and numpy.unique(return_inverse=True) numbers them"
        )
    if setting.is_first_row:
        return ". columns= leaves a column of text out"
    return _footer_advice(fault, culprit)


def _footer_advice(fault: Fault, culprit: str) -> str:
    is_row_start = fault.column == 0 or fault.start == fault.row_start
    starts_with_word = is_row_start and re.match(r"[^\W\d]{3}", culprit)
    return ". max_rows= stops before a footer" if starts_with_word else ""
