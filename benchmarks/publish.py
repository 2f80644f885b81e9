"""Rewrites the tables in docs/benchmarks.md, and docs/speed.svg, from the recorded results."""

import argparse
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import chart
import run
import sweep
from race import OURS
from results import RECORD, ROOT, Point, quantity, read_record

TABLES = run.TABLES | {"sweep": sweep.rows(sweep.OPERATIONS)}
MARKED = re.compile(r"(<!-- begin (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _markdown(lines: list[dict[str, str]]) -> str:
    """Leaves out the columns that are empty."""
    heads = [head for head in lines[0] if any(line[head] for line in lines)]
    rows = [heads, ["---"] * len(heads), *([line[head] for head in heads] for line in lines)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}"


def _line(row: str, point: Point) -> dict[str, str]:
    ours = "failed" if point.error else point.amount(OURS)
    ratio = _ratio(point.ratio)
    if not point.passed:
        ours, ratio = (ours, f"**{ratio}**") if ratio else (f"**{ours}**", ratio)
    first = ""
    if point.first_ratio:
        first = f"{quantity(point.first[OURS], 's')} ({_ratio(point.first_ratio)})"
    return {
        "Row": row,
        "Work": point.work,
        "tensorlib": ours,
        "Peers": "; ".join(f"{name} {point.amount(name)}" for name in point.peers),
        "Ratio": ratio,
        "Floor": point.bound,
        "First call": first,
        "Limit": _ratio(point.of_limit),
    }


def _cell(point: Point) -> str:
    if point.error:
        return "**failed**"
    ratio, first = _ratio(point.ratio), _ratio(point.first_ratio)
    return f"{ratio} ({first})" if point.ratio >= sweep.FLOOR else f"**{ratio}** ({first})"


def _tables(rows: Mapping[str, list[Point]]) -> str:
    """A line for each point. Those that have a size share a line, with a column for each size."""
    lines, by_work = [], {}
    for row, points in rows.items():
        plain = [point for point in points if not point.size]
        lines += [_line("" if number else row, point) for number, point in enumerate(plain)]
        for point in points:
            if point.size:
                by_work.setdefault(point.work, {"Operation": point.work})[point.size] = _cell(point)
    grids: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for line in by_work.values():
        grids.setdefault(tuple(line), []).append(line)
    return "\n\n".join(_markdown(table) for table in [lines, *grids.values()] if table)


def publish(record: Path, docs: Path) -> None:
    recorded = read_record(record)
    rows = {row: [Point(**point) for point in points] for row, points in recorded["rows"].items()}
    if not rows:
        sys.exit(f"{record} holds no results: run make bench first")
    texts = {"machine": f"The figures are from {recorded['machine']}."}
    for table, names in TABLES.items():
        if missing := [name for name in names if name not in rows]:
            print(f"The table {table} stays as it is, for lack of {', '.join(missing)}")
        else:
            texts[table] = _tables({name: rows[name] for name in names})

    def rewritten(marked: re.Match[str]) -> str:
        begin, table, end = marked.groups()
        return f"{begin}\n{texts[table]}\n\n{end}" if table in texts else marked[0]

    page = docs / "benchmarks.md"
    page.write_text(MARKED.sub(rewritten, page.read_text()))
    if missing := chart.ROWS - rows.keys():
        print(f"The chart stays as it is, for lack of {', '.join(sorted(missing))}")
    else:
        chart.draw(rows, docs / "speed.svg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, default=RECORD)
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    arguments = parser.parse_args()
    publish(arguments.record, arguments.docs)
