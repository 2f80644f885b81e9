"""A row's results: how they are judged, printed and recorded."""

import argparse
import compileall
import json
import os
import platform
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from race import LIMIT, OURS, Contestant, ContestantError, Turns, is_peer, options, race

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "build/benchmarks.json"
PACKAGES = ["numpy", "torch", "safetensors", "ztensor", "polars", "zarr", "mkl_random"]


@dataclass
class Point:
    """An amount for each contestant. ``floor`` bounds the ratio, and ``ceiling`` our own amount."""

    work: str
    amounts: dict[str, float] = field(default_factory=dict)
    unit: str = "s"
    floor: float = 0
    ceiling: float | None = None
    first: dict[str, float] = field(default_factory=dict)  # the seconds of each first call
    size: str = ""  # its column, in a table with one for each size
    error: str = ""

    @property
    def peers(self) -> list[str]:
        """The best comes first."""
        return sorted(filter(is_peer, self.amounts), key=self.amounts.__getitem__)

    def _over_ours(self, amounts: dict[str, float], names: list[str]) -> float | None:
        if self.unit != "s" or not amounts or not names:
            return None
        return min(amounts[name] for name in names) / amounts[OURS]

    @property
    def ratio(self) -> float | None:
        return self._over_ours(self.amounts, self.peers)

    @property
    def first_ratio(self) -> float | None:
        return self._over_ours(self.first, self.peers)

    @property
    def of_limit(self) -> float | None:
        return self._over_ours(self.amounts, [n for n in self.amounts if n.startswith(LIMIT)])

    @property
    def passed(self) -> bool:
        if self.error:
            return False
        if self.ceiling is not None:
            return self.amounts[OURS] <= self.ceiling
        return (self.ratio or 0) >= self.floor

    @property
    def bound(self) -> str:
        if self.ceiling is not None:
            return f"at most {quantity(self.ceiling, self.unit)}"
        return f"{self.floor:g}" if self.floor else ""

    def amount(self, name: str) -> str:
        return quantity(self.amounts[name], self.unit)

    def __str__(self) -> str:
        title = f"{self.work} {self.size}".strip()
        if self.error:
            return f"FAIL         {title}\n{self.error}"
        notes = [", ".join(f"{name} {self.amount(name)}" for name in self.amounts)]
        if self.first_ratio:
            notes.append(f"first call {quantity(self.first[OURS], 's')}, {self.first_ratio:.2f}x")
        if self.bound:
            notes.append(f"floor {self.bound}" if self.floor else self.bound)
        ratio = f"{self.ratio:.2f}x" if self.ratio else ""
        return f"{'ok  ' if self.passed else 'MISS'}{ratio:>8} {title:<40} {'; '.join(notes)}"


Row = Callable[[Path], Iterable[Point]]  # it gets an empty folder


def quantity(amount: float, unit: str) -> str:
    if unit == "s":
        units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]
        unit, size = next((u for u in units if amount >= 0.9995 * u[1]), ("ns", 1e-9))
        amount /= size
    number = f"{amount:,.0f}" if abs(amount) >= 99.95 else f"{amount:.3g}"
    return f"{number}%" if unit == "%" else f"{number} {unit}"


def speed(work: str, turns: Mapping[str, Turns], floor: float = 0) -> Point:
    first = {name: t.first for name, t in turns.items() if t.first is not None}
    return Point(work, {name: t.seconds for name, t in turns.items()}, floor=floor, first=first)


def timed(
    work: str, contestants: Mapping[str, Contestant], floor: float, rounds: int = 7, **how: Any
) -> Point:
    """One race. If a contestant fails, so does this point, and the row goes on."""
    try:
        return speed(work, race(contestants, rounds, **how), floor)
    except ContestantError as error:
        return Point(work, floor=floor, error=str(error))


def geometric_mean(work: str, points: list[Point], floor: float) -> Point:
    """Its ratio is the geometric mean of the points' ratios. It leaves out those that failed."""
    points = [point for point in points if not point.error]

    def mean(amounts: list[dict[str, float]]) -> dict[str, float]:
        best = [min(each[name] for name in filter(is_peer, each)) for each in amounts]
        return {
            OURS: statistics.geometric_mean(each[OURS] for each in amounts),
            "the fastest on each": statistics.geometric_mean(best),
        }

    amounts, first = mean([p.amounts for p in points]), mean([p.first for p in points])
    return Point(f"{work}, geometric mean", amounts, floor=floor, first=first)


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    cores = f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}"
    versions = [f"{name} {d.version}" for name in PACKAGES for d in distributions(name=name)]
    return f"{cores}, with Python {platform.python_version()}, {', '.join(versions)}"


def read_record(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {"rows": {}}


def _record(path: Path, name: str, points: list[Point]) -> None:
    record = read_record(path) | {"machine": _machine()}
    record["rows"][name] = [*map(asdict, points)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_text(json.dumps(record, indent=1))
    path.with_suffix(".new").replace(path)


def _run_row(row: Row) -> list[Point]:
    points = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            for point in row(Path(folder)):
                points.append(point)
                print(" ", point, flush=True)
    except Exception:
        points.append(Point("The row did not finish", error=traceback.format_exc()))
        print(" ", points[-1], flush=True)
    return points


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, help="so many in every race, for a quick look")
    parser.add_argument("--dir", help="where files are written (default: the temporary folder)")
    parser.add_argument(
        "--record", type=Path, help=f"default: {RECORD}, for whole rows at their own rounds"
    )
    return parser


def run(rows: Mapping[str, Row], arguments: argparse.Namespace, whole: bool = True) -> int:
    """Returns the exit status. ``whole`` says that the rows have all their points."""
    options.rounds, tempfile.tempdir = arguments.rounds, arguments.dir
    record = arguments.record or (RECORD if whole and not arguments.rounds else None)
    compileall.compile_dir(ROOT / "tensorlib", quiet=1)  # as pip has done for the peers
    print(_machine())
    missed, start = [], time.perf_counter()
    for name, row in rows.items():
        print(f"\n{name}", flush=True)
        row_start, points = time.perf_counter(), _run_row(row)
        misses = [point for point in points if not point.passed]
        verdict = "FAILED" if any(p.error for p in points) else "MISSED" if misses else "ok"
        print(f"{name}: {verdict}, in {time.perf_counter() - row_start:.0f} s", flush=True)
        missed += [f"{name:<16}{str(point).splitlines()[0]}" for point in misses]
        if record:
            _record(record, name, points)
    print(f"\nAfter {time.perf_counter() - start:.0f} s,", end=" ")
    print("these miss their floors:" if missed else "every floor holds", *missed, sep="\n")
    return 1 if missed else 0
