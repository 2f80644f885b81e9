"""Reading CSV files into one float64 matrix, once in a fresh process."""

import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import limits
import numpy as np
from limits import limit
from operands import IMPORTS, NUMPY
from race import OURS, Contestant, race
from results import Point, timed

LOADTXT = "`np.loadtxt`"

# The server's imports, the process's own, and the call. polars and pyarrow start threads on import.
# Each peer is told that there is no header, and is timed only to its own table: turning that into
# one matrix would cost it more.
READERS = {
    OURS: (IMPORTS[OURS], "from tensorlib import read_csv", "read_csv(path)"),
    LOADTXT: (IMPORTS[NUMPY], "", "np.loadtxt(path, delimiter=',')"),
    "polars": (IMPORTS[NUMPY], "import polars", "polars.read_csv(path, has_header=False)"),
    "pyarrow": (
        IMPORTS[NUMPY],
        "from pyarrow import csv; options = csv.ReadOptions(autogenerate_column_names=True)",
        "csv.read_csv(path, options)",
    ),
    "pandas": ("import pandas", "", "pandas.read_csv(path, header=None)"),
}


def _write(folder: Path, shape: tuple[int, int], style: str, repeats: int) -> str:
    text = io.BytesIO()
    block = np.random.default_rng(0).standard_normal((shape[0] // repeats, shape[1]))
    np.savetxt(text, block, style, ",")
    (folder / "a.csv").write_bytes(repeats * text.getvalue())
    os.sync()
    return str(folder / "a.csv")


def _reader(name: str, path: str, check: bool) -> Contestant:
    imports, setup, call = READERS[name]
    setup += f"\nfrom libraries import warm\npath = {path!r}\nwarm(path)"
    return Contestant(imports, f"table = {call}", setup, result=f"checksum({call})" * check)


def _read(folder: Path, shape: tuple[int, int], style: str, floor: float) -> Iterator[Point]:
    path = _write(folder, shape, style, 10)
    found = {name: _reader(name, path, check=name in (OURS, LOADTXT)) for name in READERS}
    work = f"{shape[0]:,} x {shape[1]:,} floats as `{style}`, {os.path.getsize(path) / 1e6:.0f} MB"
    yield timed(work, found | limit(limits.read, path), floor, rounds=5, fresh=True)


def memory(folder: Path) -> Iterator[Point]:
    path = _write(folder, (5_270_000, 10), "%.6f", 100)
    turns = race({name: _reader(name, path, False) for name in (OURS, LOADTXT)}, 1, fresh=True)
    amounts = {name: t.peak - 5_270_000 * 10 * 8 / 2**20 for name, t in turns.items()}
    work = f"Peak beyond the tensor, for a CSV file of {os.path.getsize(path) / 1e6:.0f} MB"
    yield Point(work, amounts, "MiB", ceiling=64)


ROWS = {
    "csv-wide": partial(_read, shape=(200, 15_000), style="%.6f", floor=3),
    "csv-tall": partial(_read, shape=(300_000, 10), style="%.6f", floor=1.1),
    "csv-digits": partial(_read, shape=(150_000, 10), style="%.17g", floor=0),
}
