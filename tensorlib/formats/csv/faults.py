"""Words for what the parser refuses: the line, the column, the text, and the way out."""

import re
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from .text import Text

_SHOWN = 60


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
    data_start: int
    holds_text: bool  # the column at fault does, in the next row too


def quoted(text: str) -> str:
    return repr(text) if len(text) <= _SHOWN else f"{text[:_SHOWN]!r}..."


def _culprit(text: Text, fault: Fault) -> str:
    return text.decode(text.read(fault.start, min(fault.end - fault.start, 4 * _SHOWN + 4)))


def explain(text: Text, fault: Fault, setting: Setting) -> str:
    line, culprit = text.line_at(fault.start), _culprit(text, fault)
    if fault.problem == "row too long":
        return (
            f"line {line}: the row is longer than the limit of {_core.CSV_MAX_ROW >> 20} MiB, "
            "or has a quote that is never closed"
        )
    names = (setting.names or [])[fault.column :]
    name = f" ({quoted(names[0])})" if names and names[0] else ""
    return f"line {line}, column {fault.column + 1}{name}: " + _cause(fault, culprit, line, setting)


def _cause(fault: Fault, culprit: str, line: int, setting: Setting) -> str:
    shown, dtype = quoted(culprit), setting.dtype
    match fault.problem:
        case "missing":
            what = shown if culprit else "an empty cell"
            return f"{what} has no value in {dtype}. missing= gives it one"
        case "not whole":
            return f"{shown} is not a whole number, as {dtype} needs"
        case "out of range":
            return f"{shown} is out of range for {dtype}"
        case "runaway quote":
            return f"the quote that opens {shown} is never closed"
        case "too few cells":
            return f"the row {shown} ends after {fault.column} of {setting.width} cells"
        case "too many cells":
            return f"{shown} lies beyond the table, whose rows have {setting.width} cells"
    return f"{shown} is not a number" + _advice(fault, culprit, line, setting)


def _advice(fault: Fault, culprit: str, line: int, setting: Setting) -> str:
    other = "." if setting.decimal == "," else ","
    if re.fullmatch(rf"[-+]?\d*[{other}]\d+([eE][-+]?\d+)?", culprit):
        return f" with the decimal mark {setting.decimal!r}. decimal={other!r} changes that"
    if fault.row_start == setting.data_start and setting.holds_text:
        return (
            ". The column holds text, and a tensor only numbers. Leave it out of columns=; "
            "the csv module reads labels, and numpy.unique(return_inverse=True) numbers them"
        )
    if fault.row_start == setting.data_start:
        return (
            f". columns= leaves a column of text out; if the line is not data, "
            f"skip_rows={line} passes over it, or header= says what it is"
        )
    if fault.column == 0 and re.match(r"(?i)(grand )?total|sum|mean|average|#\s", culprit):
        return ". max_rows= stops before a footer"
    return ""
