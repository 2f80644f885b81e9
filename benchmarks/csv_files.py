"""Reading CSV files into one float64 matrix, with a warm page cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import limits
import numpy as np
import pandas
import polars
import pyarrow.csv
from harness import OURS, Size, Speed, race_reads, run_script

import tensorlib as tl

MIB = 1 << 20

# Each peer is told that there is no header, and is timed only to its own table: turning that into
# one matrix would cost it more.
READERS: dict[str, Callable[[Path], object]] = {
    OURS: tl.read_csv,
    "np.loadtxt": partial(np.loadtxt, delimiter=","),
    "polars": partial(polars.read_csv, has_header=False),
    "pyarrow": partial(
        pyarrow.csv.read_csv, read_options=pyarrow.csv.ReadOptions(autogenerate_column_names=True)
    ),
    "pandas": partial(pandas.read_csv, header=None),
}

EXTRA_MEMORY = """
import sys
import numpy as np, tensorlib as tl

read = tl.read_csv if sys.argv[1] == "tensorlib" else lambda path: np.loadtxt(path, delimiter=",")
before = resident("VmRSS:")
table = read(sys.argv[2])
print(resident("VmHWM:") - before - table.nbytes)
"""


def _write(path: Path, shape: tuple[int, int], style: str) -> Path:
    np.savetxt(path, np.random.default_rng(0).standard_normal(shape), style, ",")
    return path


def _read(folder: Path, shape: tuple[int, int], style: str, floor: float) -> Speed:
    path = _write(folder / "a.csv", shape, style)
    assert np.array_equal(tl.read_csv(path), np.loadtxt(path, delimiter=","))
    calls = {name: partial(read, path) for name, read in READERS.items()}
    seconds = race_reads(calls | limits.read(path), 7, folder)
    work = f"{shape[0]:,} x {shape[1]:,} floats as {style}, {path.stat().st_size / 1e6:.0f} MB"
    return Speed(work, seconds, [name for name in READERS if name != OURS], floor)


def memory(folder: Path) -> Size:
    path = _write(folder / "a.csv", (52_700, 10), "%.6f")
    path.write_bytes(100 * path.read_bytes())
    amounts = {name: run_script(EXTRA_MEMORY, name, path)[0] / MIB for name in (OURS, "np.loadtxt")}
    work = f"memory beyond the result to read a CSV file of {path.stat().st_size / 1e6:.0f} MB"
    return Size(work, amounts, "MiB", 64)


ROWS = {
    "csv-wide": partial(_read, shape=(200, 15_000), style="%.6f", floor=3),
    "csv-tall": partial(_read, shape=(300_000, 10), style="%.6f", floor=1.1),
    "csv-digits": partial(_read, shape=(150_000, 10), style="%.17g", floor=0),
    "csv-memory": memory,
}
