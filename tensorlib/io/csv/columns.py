"""Finds the cells that ``columns=`` asks for."""

from . import encodings
from .layout import Layout
from .sample import LineError, quoted

_NAMES_SHOWN = 8


def find_columns(layout: Layout, wanted: list[str | int]) -> tuple[int, ...]:
    """The cells' numbers within a row. One may lie in the margin, beyond ``layout.end``."""
    names = [each for each in wanted if isinstance(each, str)]
    named = _named(layout, names) if names else {}
    return tuple(
        named[each] if isinstance(each, str) else _numbered(layout, each) for each in wanted
    )


def _numbered(layout: Layout, number: int) -> int:
    cell = number + (layout.end if number < 0 else layout.first)
    if not layout.first <= cell < max(layout.room, layout.end):
        width = layout.end - layout.first
        raise ValueError(f"there is no column {number}: the table has {width}, numbered from 0")
    return cell


def _named(layout: Layout, wanted: list[str]) -> dict[str, int]:
    """Matches a name exactly, or failing that whatever its case and the spaces around it."""
    text, header = layout.sample.text, layout.header or b""
    # Names in this code page are only matched, never shown, so a wrong one garbles nothing.
    is_unknown = text.encoding is None and not encodings.is_utf8(header + b"\n")
    names = layout.names(encodings.WESTERN if is_unknown else None)
    if names is None:
        raise LineError(
            text.line_at(layout.top),
            "columns= has names, but no header was found. header=True and skip_rows= say "
            "where it is",
        )
    names = names[layout.first : layout.end]
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        exact.setdefault(name, []).append(number)
        loose.setdefault(name.casefold(), []).append(number)
    cells = {}
    for name in wanted:
        numbers = exact.get(name) or loose.get(name.strip().casefold())
        if not numbers:
            text.decode(header, "strict")  # the likelier cause, if it fails
            shown = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            raise ValueError(f"there is no column {name!r}: the header has {shown}{more}")
        if len(numbers) > 1:
            raise ValueError(
                f"columns {numbers[0]} and {numbers[1]} are both named {name!r}. Pick by number"
            )
        cells[name] = layout.first + numbers[0]
    return cells
