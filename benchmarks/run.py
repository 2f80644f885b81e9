"""Runs the benchmarks: ``python benchmarks/run.py [ROW ...]``. Fails if a floor is missed."""

import argparse
import sys
import tempfile
import textwrap
from importlib.metadata import version
from pathlib import Path

import arithmetic
import batches
import busy
import calls
import chart
import checkpoints
import copies
import csv_files
import distributed
import files
import free_threads
import large_files
import loaders
import other_formats
import processes
import ragged_rows
import scale_out
import sizes
import torch

import tensorlib as tl

TOPICS = [
    calls,
    copies,
    batches,
    loaders,
    ragged_rows,
    arithmetic,
    files,
    large_files,
    other_formats,
    checkpoints,
    distributed,
    csv_files,
    processes,
    scale_out,
    busy,
    free_threads,
    sizes,
]
ROWS = {name: row for topic in TOPICS for name, row in topic.ROWS.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--dir", help="where files are written (default: the temporary folder)")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the main rows in")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")

    tl.show_config()
    print(f"torch        {torch.__version__}, {torch.get_num_threads()} threads")
    for peer in ("safetensors", "ztensor", "polars", "zarr"):
        print(f"{peer:<13}{version(peer)}")
    print()
    results = {}
    for name in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
            row = results[name] = ROWS[name](Path(folder))
        print(f"{name:<14}{'ok  ' if row.passed else 'MISS'}  {row.summary()}")
        print(textwrap.indent(f"{row.work}\n{row.details()}", " " * 20), flush=True)
        tl.empty_cache()
    if arguments.chart:
        chart.draw(results, arguments.chart)
    missed = [name for name, row in results.items() if not row.passed]
    print(f"\nmissed: {', '.join(missed)}" if missed else "\nevery floor holds")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
