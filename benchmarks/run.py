"""Runs the benchmarks: ``python benchmarks/run.py [ROW ...]``. Fails if a floor is missed."""

import argparse
import sys
import tempfile
import textwrap
from pathlib import Path

import arithmetic
import batches
import calls
import copies
import csv_files
import files
import large_files
import other_formats
import safetensors
import scale_out
import sizes
import torch

import tensorlib as tl

TOPICS = [
    calls,
    copies,
    batches,
    arithmetic,
    files,
    large_files,
    other_formats,
    csv_files,
    scale_out,
    sizes,
]
ROWS = {name: row for topic in TOPICS for name, row in topic.ROWS.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--dir", help="where files are written (default: the temporary folder)")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")

    tl.show_config()
    print(f"torch        {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"safetensors  {safetensors.__version__}\n")
    missed = []
    for name in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
            row = ROWS[name](Path(folder))
        print(f"{name:<14}{'ok  ' if row.passed else 'MISS'}  {row.summary()}")
        print(textwrap.indent(f"{row.work}\n{row.details()}", " " * 20), flush=True)
        if not row.passed:
            missed.append(name)
        tl.empty_cache()
    print(f"\nmissed: {', '.join(missed)}" if missed else "\nevery floor holds")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
