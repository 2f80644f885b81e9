"""Runs the benchmarks: ``python benchmarks/run.py [ROW ...]``. Fails if a floor is missed."""

import sys

import busy
import checkpoints
import csv_files
import dcp_ranks
import everyday
import files
import free_threads
import in_memory
import large_files
import loaders
import other_formats
import processes
import ragged_rows
import results
import scale_out
import sizes

# The rows of each table in docs/benchmarks.md.
TABLES = {
    "everyday": {"everyday": everyday.everyday},
    "kernels": in_memory.ROWS,
    "files": files.ROWS | large_files.ROWS | scale_out.ROWS,
    "formats": other_formats.ROWS | csv_files.ROWS,
    "checkpoints": checkpoints.ROWS | dcp_ranks.ROWS,
    "datasets": ragged_rows.ROWS | loaders.ROWS,
    "processes": processes.ROWS | free_threads.ROWS,
    "busy": busy.ROWS,
    "size": sizes.ROWS,
    "losses": {"losses": everyday.losses},
}
ROWS = {name: row for rows in TABLES.values() for name, row in rows.items()}

if __name__ == "__main__":
    parser = results.argument_parser(__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    sys.exit(results.run({name: ROWS[name] for name in arguments.rows or ROWS}, arguments))
