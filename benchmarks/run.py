"""Runs the benchmarks: ``python benchmarks/run.py [ROW ...]``. Fails if a floor is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

import batches
import calls
import copies
import files
import large_files
import safetensors
import sizes
import torch

import tensorlib as tl

ROWS = {**calls.ROWS, **copies.ROWS, **batches.ROWS, **files.ROWS, **large_files.ROWS, **sizes.ROWS}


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
        print(f"{'':<20}{row.work}\n{'':<20}{row.details()}", flush=True)
        if not row.passed:
            missed.append(name)
        tl.empty_cache()
    print(f"\nmissed: {', '.join(missed)}" if missed else "\nevery floor holds")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
