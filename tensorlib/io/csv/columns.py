"""Finds the cells that ``columns=`` asks for."""

from . import encodings
from .faults import LineError, quoted
from .layout import Layout, names_of
from .sample import Sample

_NAMES_SHOWN = 8


def pick_columns(
    sample: Sample, layout: Layout, wanted: list[str | int] | None
) -> tuple[Layout, tuple[int, ...] | None]:
    """The cells' numbers within a row, and the layout, widened if one is in its margin."""
    if wanted is None:
        return layout, None
    by_name = _Names(sample, layout) if any(isinstance(each, str) for each in wanted) else None
    cells = tuple(
        by_name.find(each) if by_name and isinstance(each, str) else _numbered(layout, int(each))
        for each in wanted
    )
    return layout._replace(end=max(layout.end, max(cells, default=0) + 1)), cells


def _numbered(layout: Layout, number: int) -> int:
    cell = number + (layout.end if number < 0 else layout.first)
    if not layout.first <= cell < max(layout.room, layout.end):
        width = layout.end - layout.first
        raise ValueError(f"there is no column {number}: the table has {width}, numbered from 0")
    return cell


class _Names:
    """Matches a name exactly, or failing that whatever its case and the spaces around it."""

    def __init__(self, sample: Sample, layout: Layout) -> None:
        self._header, self._encoding = layout.header or b"", sample.excerpt.text.encoding
        # Names in this code page are only matched, never shown, so a wrong one garbles nothing.
        is_unknown = self._encoding is None and not encodings.is_utf8(self._header + b"\n")
        names = names_of(sample, layout, encodings.WESTERN if is_unknown else None)
        if names is None:
            raise LineError(
                sample.excerpt.text.line_at(layout.top),
                "columns= has names, but no header was found. header=True and skip_rows= say "
                "where it is",
            )
        self._names, self._first = names[layout.first : layout.end], layout.first
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for number, name in enumerate(self._names):
            self._exact.setdefault(name, []).append(number)
            self._loose.setdefault(name.casefold(), []).append(number)

    def find(self, name: str) -> int:
        numbers = self._exact.get(name) or self._loose.get(name.strip().casefold())
        if not numbers:
            encodings.check_decodes(self._header, self._encoding)
            shown = ", ".join(map(quoted, self._names[:_NAMES_SHOWN]))
            more = ", ..." if len(self._names) > _NAMES_SHOWN else ""
            raise ValueError(f"there is no column {name!r}: the header has {shown}{more}")
        if len(numbers) > 1:
            raise ValueError(
                f"columns {numbers[0]} and {numbers[1]} are both named {name!r}. Pick by number"
            )
        return self._first + numbers[0]
